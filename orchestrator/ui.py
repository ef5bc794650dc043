"""Open MLflow's UI on a workspace, on this machine only."""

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


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.ui", description=__doc__, allow_abbrev=False)
    add_workspace_flag(parser)
    parser.add_argument("--port", type=int, default=5000, help="default: 5000")
    arguments = parser.parse_args()
    run_command(lambda: open_ui(arguments))


if __name__ == "__main__":
    main()
