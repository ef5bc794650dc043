"""Open MLflow's UI, or Optuna's dashboard, on a workspace, on this machine only."""

import sys
from argparse import ArgumentParser, Namespace

from orchestrator.cli.command import run_command
from orchestrator.cli.flags import add_workspace_flag


def open_ui(arguments: Namespace) -> None:
    from orchestrator.core.store import Store, redact
    from orchestrator.tracking.address import tracking_uri
    from orchestrator.tracking.viewer import HOST, catch_up, check_port, serve

    store = Store(arguments.workspace)
    page = catch_up(store, lambda text: print(f"warning: {text}", file=sys.stderr))
    if (uri := tracking_uri(store)).startswith("http"):
        print(f"The runs are on the server that MLFLOW_TRACKING_URI names: {redact(uri).rstrip('/')}{page}")
        return
    check_port(arguments.port)
    print("Starting MLflow...", file=sys.stderr)
    ready = f"MLflow is at http://{HOST}:{arguments.port}{page}\nStop it with Ctrl-C."
    serve(store, arguments.port, lambda: print(ready, flush=True))


def open_dashboard(arguments: Namespace) -> None:
    from orchestrator.core.store import Store
    from orchestrator.reports.dashboard import serve

    def announce(address: str) -> None:
        print(f"Optuna's dashboard is at {address}\nStop it with Ctrl-C.", flush=True)

    serve(Store(arguments.workspace), arguments.port, announce)


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.ui", description=__doc__, allow_abbrev=False)
    add_workspace_flag(parser)
    parser.add_argument("--port", type=int, default=5000, help="default: 5000")
    parser.add_argument("--optuna", action="store_true", help="open optuna-dashboard on the searches")
    arguments = parser.parse_args()
    run_command(lambda: open_dashboard(arguments) if arguments.optuna else open_ui(arguments))


if __name__ == "__main__":
    main()
