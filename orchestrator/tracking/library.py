"""MLflow itself, which reads these switches as it is imported."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # we report failures, without credentials
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")  # whoever names a folder of runs wants it
# MLflow keeps its connections for good, even to a database file that has since been replaced.
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOL_RECYCLE", "1")
# We retry in the background; MLflow's own retries would take minutes to admit that a server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

__all__ = [
    "Dataset",
    "DatasetInput",
    "Metric",
    "MlflowClient",
    "Param",
    "RunTag",
    "ViewType",
    "get_artifact_repository",
]
