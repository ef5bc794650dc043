"""optuna-dashboard on a workspace's searches, as they stand when it starts."""

from collections.abc import Callable
from itertools import groupby
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna
import optuna_dashboard

from orchestrator.core.errors import UserError
from orchestrator.core.optuna_view import as_optuna_study
from orchestrator.core.store import Store
from orchestrator.reports.studies import all_studies

HOST = "127.0.0.1"  # the dashboard has no authentication


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def storage_of(store: Store) -> optuna.storages.BaseStorage:
    """A study for each round of each fold. A round that was searched after other winners gets another."""
    storage, names = optuna.storages.InMemoryStorage(), set()
    for study in all_studies(store):
        searched = [run for run in study.folder.runs() if run.kind == "trial" and run.params]
        for (fold, series), group in groupby(searched, lambda run: (run.fold, run.series)):
            trials = list(group)
            name = f"{study.full_title} {fold} {trials[0].round}"
            if name in names:
                name = f"{study.label} {fold} {series}"
            names.add(name)
            as_optuna_study(study.header, trials, name, storage)
    if not names:
        raise UserError(f"The workspace {store} holds no search yet.")
    return storage


def serve(store: Store, port: int, on_ready: Callable[[str], None]) -> None:
    """Until it is interrupted. `on_ready` is given the address once the server listens."""
    application = optuna_dashboard.wsgi(storage_of(store))
    try:
        server = make_server(HOST, port, application, _Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on port {port} ({error}). Pick another with --port.") from None
    with server:
        on_ready(f"http://{HOST}:{server.server_port}/dashboard")
        server.serve_forever()
