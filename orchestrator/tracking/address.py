"""Where a workspace's runs are logged. Importing this does not import MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from orchestrator.core.errors import UserError
from orchestrator.core.store import Store, redact

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
USUAL_SCHEMES = ("http", "https", "file", "sqlite", "postgresql", "mysql", "mssql")
DATABRICKS = re.compile(r"(databricks(-uc)?|https?://[^/]*databricks\.(com|net))([:/]|$)", re.IGNORECASE)
ADVICE = (
    "Give an address like http://host:5000 or sqlite:///mlflow.db, or unset it to log into the workspace."
)


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(store.local_folder / DATABASE)


def is_logged_by_ui_alone(on_compute_node: bool) -> bool:
    """Whether a sweep leaves the workspace's database to `python -m orchestrator.ui`.

    SQLite cannot be written from several nodes, as the locks of a shared folder may not reach them all.
    """
    return on_compute_node and not os.environ.get("MLFLOW_TRACKING_URI")


def artifact_location(uri: str) -> str | None:
    """The files of a SQLite database's runs go beside it. Any other store has a place of its own for them."""
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///"))).absolute().with_name(ARTIFACTS).as_uri()


def check_tracking_uri() -> None:
    """Refuse an address that can never work. A server that is only down may come back."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if DATABRICKS.match(uri):
        raise UserError(f"MLFLOW_TRACKING_URI={redact(uri)} is Databricks, which is not supported. {ADVICE}")
    scheme, colon, _ = uri.partition(":")
    if not colon or scheme.split("+")[0].lower() in USUAL_SCHEMES:
        return
    from orchestrator.tracking.library import MlflowClient  # it takes a second to import

    try:
        MlflowClient(uri)  # a plug-in may know the scheme
    except Exception as error:
        raise UserError(
            f"MLflow cannot use MLFLOW_TRACKING_URI={redact(uri)} ({type(error).__name__}). {ADVICE}"
        ) from None
