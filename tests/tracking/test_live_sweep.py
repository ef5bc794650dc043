"""A real sweep's trial, seen in MLflow while it trains."""

import time

import pytest
from mlflow import MlflowClient

from orchestrator import Sweep
from tests.toys import Linear, toy_study


class Waiting(Linear):
    """Stops after its second report until MLflow shows both on a running run."""

    database: str

    def recipe(self, model, context):
        recipe, client = super().recipe(model, context), MlflowClient(self.database)
        calls = iter(range(self.steps))

        def shown():
            experiments = [each.experiment_id for each in client.search_experiments()]
            runs = client.search_runs(experiments, "attributes.status = 'RUNNING' and tags.kind != 'fold'")
            return [len(client.get_metric_history(run.info.run_id, "linear/loss/total")) for run in runs]

        def wait(*_):
            if model.training and next(calls) == 9:
                deadline = time.monotonic() + 60
                while 2 not in shown():
                    assert time.monotonic() < deadline, "the run never appeared"
                    time.sleep(0.1)

        if context.features.stride(0) > 1:  # not on the planner's made-up features
            model.register_forward_hook(wait)
        return recipe


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_trial_and_a_seed_show_their_curves_while_they_train(toy_data, workspace, local):
    study = toy_study(Waiting(database=f"sqlite:///{workspace}/mlflow.db"), trials=0, seeds=1)
    result = Sweep(study, toy_data, workspace=workspace, local=local).run()
    client = MlflowClient(result.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name(result.study).experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 5
