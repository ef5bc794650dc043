"""The settings file on a fold's runs, read back."""

import tempfile
from pathlib import Path

from orchestrator.core.errors import UserError
from orchestrator.core.store import Store, redact
from orchestrator.tracking.address import DATABASE, check_tracking_uri, tracking_uri
from orchestrator.tracking.attachments import SETTINGS
from orchestrator.tracking.database import follow_move
from orchestrator.tracking.library import MlflowClient


def replay_of_run(store: Store, run_id: str) -> bytes:
    check_tracking_uri()
    uri = tracking_uri(store)
    try:
        if (own := store.local_folder / DATABASE).exists():
            follow_move(own)
        with tempfile.TemporaryDirectory() as folder:
            return Path(MlflowClient(uri).download_artifacts(run_id, SETTINGS, folder)).read_bytes()
    except Exception as error:
        raise UserError(
            redact(f"Cannot read the settings of run {run_id} at {uri}: {error}\n")
            + "Name a finished fold's run or a final run, and the --workspace that has it."
        ) from None
