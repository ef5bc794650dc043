"""MLflow's own UI on a workspace."""

import os
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import StudyFolder
from orchestrator.core.standing import standing_results
from orchestrator.core.store import MARKER, Store
from orchestrator.tracking.tracker import ARTIFACTS, Tracker, tracking_uri

HOST = "127.0.0.1"  # the UI has no authentication
LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def catch_up(store: Store, warn: Callable[[str], None]) -> None:
    """Log what MLflow lacks. A running sweep on this machine does that for its own study."""
    store.check_version()
    if store.size(MARKER) is None:
        raise UserError(f"{store} is not a workspace. Name the one that the sweep used with --workspace.")
    for folder in StudyFolder.all(store):
        if Lease(folder).is_held_here():
            continue
        folds = {facts["name"]: facts["finished"] for facts in folder.folds()}
        ending = "RUNNING" if Lease(folder).is_held() else "KILLED"
        with Tracker(folder, list(folds), warn, ending) as tracker:
            for run in folder.runs():
                tracker.log(run)
            for fold, finished in folds.items():
                if finished and (results := standing_results(folder, fold)):
                    tracker.finish_fold(fold, results[0])


def first_page(store: Store) -> str:
    """The newest study's runs, in the UI's view for model training, which is not its default."""
    from orchestrator.tracking.library import MlflowClient

    studies = list(StudyFolder.all(store))
    experiment = studies and MlflowClient(tracking_uri(store)).get_experiment_by_name(studies[-1].name)
    return (
        f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" if experiment else ""
    )


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on port {port} ({error}). Pick another with --port.") from None


def serve(store: Store, port: int) -> NoReturn:
    """This process becomes the server, so that stopping it stops everything."""
    # In the environment, since a command line is public and a database's address may hold a password.
    environment = {**os.environ, **LEAN, "MLFLOW_BACKEND_STORE_URI": tracking_uri(store)}
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--uvicorn-opts", "--no-access-log"]
    options += ["--default-artifact-root", str(store.local_folder / ARTIFACTS)]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)
