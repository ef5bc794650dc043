"""MLflow's own UI on a workspace."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import StudyFolder
from orchestrator.core.standing import standing_results
from orchestrator.core.store import MARKER, Store
from orchestrator.tracking.address import ARTIFACTS, check_tracking_uri, is_logged_by_ui_alone, tracking_uri
from orchestrator.tracking.library import MlflowClient
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.saved_views import save_views
from orchestrator.tracking.tracker import describe_failure

HOST = "127.0.0.1"  # the UI has no authentication
LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def catch_up(store: Store, warn: Callable[[str], None]) -> str:
    """Log what MLflow lacks, and change no other run. Returns the page with the newest study's results."""
    store.check_version()
    if store.size(MARKER) is None:
        raise UserError(f"{store} is not a workspace. Name the one that the sweep used with --workspace.")
    check_tracking_uri()
    uri, page, folders = tracking_uri(store), "", list(StudyFolder.all(store))
    try:
        for folder in folders:
            if _is_left_to_us(folder) or not Lease(folder).is_held_here():  # else its sweep logs it
                _log_study(Mirror(folder, uri, warn), folder)
        newest = {folder.name: folder for folder in folders}
        for folder in folders:
            if folder is newest[folder.name]:
                page = save_views(MlflowClient(uri), folder)
    except Exception as error:
        warn(describe_failure(uri, error))
    return page


def _is_left_to_us(folder: StudyFolder) -> bool:
    return is_logged_by_ui_alone(Lease(folder).is_held_on_compute_node())


def _log_study(mirror: Mirror, folder: StudyFolder) -> None:
    is_running = Lease(folder).is_held()  # on another machine
    mirror.log(folder.runs())
    for facts in folder.folds():
        if results := standing_results(folder, facts["name"]):
            mirror.log_result(facts["name"], results[0], is_finished=facts["finished"])
        else:
            mirror.log_without_result(facts["name"])
    if not is_running:
        mirror.close_open_runs()


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on port {port} ({error}). Pick another with --port.") from None


def serve(store: Store, port: int, on_ready: Callable[[], None]) -> None:
    """Run the server until an interrupt, and call `on_ready` once it answers."""
    # In the environment, since a command line is public and a database's address may hold a password.
    environment = {**os.environ, **LEAN, "MLFLOW_BACKEND_STORE_URI": tracking_uri(store)}
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--uvicorn-opts", "--no-access-log --log-level warning"]
    options += ["--default-artifact-root", str(store.local_folder / ARTIFACTS)]
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    server = subprocess.Popen(command, env=environment, stdout=sys.stderr)  # stdout is for the address
    try:
        while server.poll() is None:
            if _answers(port):
                on_ready()
                server.wait()
            time.sleep(0.2)
    finally:
        server.terminate()  # MLflow passes it on to its workers
        server.wait()
    raise UserError(f"MLflow's server stopped, with exit status {server.returncode}.")


def _answers(port: int) -> bool:
    """Asked with http.client, which never goes through a proxy."""
    try:
        with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
