"""Reading back what a sweep has logged."""

from mlflow import MlflowClient

from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store


def folder_of(result):
    return StudyFolder(Store(result.workspace), result.study, result.version)


def mlflow_runs(result):
    client = MlflowClient(result.tracking_uri)
    return client, client.search_runs([client.get_experiment_by_name(result.study).experiment_id])


def runs_with(result, **tags):
    return [run for run in mlflow_runs(result)[1] if tags.items() <= run.data.tags.items()]


def everything(result):
    """All that MLflow holds about each run. As text, in which NaN equals NaN."""
    client, runs = mlflow_runs(result)
    return {
        run.info.run_id: repr(
            [
                run.to_dictionary(),
                [client.get_metric_history(run.info.run_id, key) for key in run.data.metrics],
            ]
        )
        for run in runs
    }


def number(param):
    return param if param == "NaN" else float(param)
