"""What whole sweeps leave in MLflow."""

import json
import math
from pathlib import Path

import pytest

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.tracking.contents import param_text
from orchestrator.tracking.viewer import catch_up
from tests.toys import Linear, toy_study, write_features
from tests.tracking.reading import everything, folder_of, mlflow_runs, number, runs_with

SMALL_DSEN = {"heads.hidden": 16, "heads.steps": 30}


@pytest.fixture
def sweep(toy_data, workspace):
    return lambda study, **options: Sweep(
        study, **{"data": toy_data, "workspace": workspace, "local": True, **options}
    )


def runs_of(result):
    return folder_of(result).runs()


def test_mlflow_has_a_parent_a_fold_and_a_child_a_run(sweep):
    result = sweep("dsen", frozen=True, trials=14, seeds=2, set=SMALL_DSEN).run()
    client, runs = mlflow_runs(result)
    (parent,) = [run for run in runs if run.data.tags["kind"] == "fold"]
    children = {run.data.tags["record"]: run for run in runs if run is not parent}
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["test/H"] == pytest.approx(result.test["H"])
    assert len(children) == 14 + 14 + 2
    for record in runs_of(result):
        run = children[record.path]
        side = "test" if record.kind == "final" else "val"
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.info.status == "FINISHED"
        assert run.data.tags["state"] == record.state
        assert ("pruned" in run.info.run_name) == (record.state == "pruned")
        assert run.data.metrics[f"{side}/H"] == pytest.approx(record.metrics["H"])
        assert math.isnan(run.data.metrics["val/H" if record.kind == "final" else "test/H"])
        assert float(run.data.params["λ1"]) == record.settings["heads.λ1"]
        assert {"λ2", "α", "lr"} <= set(run.data.params)
        shown = "NaN" if record.threshold is None else pytest.approx(record.threshold)
        assert number(run.data.params["τ"]) == number(run.data.params["gate.τ"]) == shown
        provenance = ["git.commit", "git.dirty", "version.torch", "hardware", "data.fingerprint", "selection"]
        assert all(run.data.tags[key] for key in provenance)
        assert (run.data.tags["data.official_features"], run.data.tags["variant"]) == ("false", "default")
    first = children[next(run for run in runs_of(result) if run.round == "heads").path]
    assert [point.step for point in client.get_metric_history(first.info.run_id, "heads/val/H")] == [
        6,
        12,
        18,
        24,
        30,
    ]


def test_a_smaller_budget_leaves_the_larger_result_on_mlflows_parent(sweep):
    large = sweep(toy_study(Linear(lr=1e-4)), trials=6).run()
    small = sweep(toy_study(Linear(lr=1e-4)), trials=0, seeds=1).run()
    assert small.test["H"] < large.test["H"]
    runs = mlflow_runs(large)[1]
    (parent,) = [run for run in runs if run.data.tags["kind"] == "fold"]
    assert (parent.data.metrics["test/H"], parent.data.metrics["seeds"]) == (
        pytest.approx(large.test["H"]),
        2,
    )
    finals = [run.data.tags for run in runs if run.data.tags["kind"] == "final"]
    assert {tags["series"] for tags in finals if tags["superseded"] == "false"} == {
        large.folds["standard"].series
    }


def test_a_finished_study_and_the_ui_change_no_run(sweep):
    result = sweep(toy_study()).run()
    client, runs = mlflow_runs(result)
    assert len(runs) == 1 + 4 + 4 + 2
    for run in runs:
        client.update_run(run.info.run_id, name=f"my {run.info.run_id}")
    before = everything(result)
    catch_up(Store(result.workspace), pytest.fail)
    assert everything(result) == before
    sweep(toy_study()).run()
    assert everything(result) == before


def test_a_failed_trial_has_its_error_and_neither_score_nor_threshold(sweep):
    result = sweep(toy_study(Linear(fault="exception", fault_above=0.01), trials=8)).run()
    failed = runs_with(result, state="failed")
    assert len(failed) == result.trials["failed"] > 0
    for run in failed:
        assert run.info.status == "FAILED"
        assert "the toy broke" in run.data.tags["error"]
        assert math.isnan(run.data.metrics["val/H"])
        assert run.data.params["γ"] == run.data.params["offset.γ"] == "NaN"


def test_the_fold_has_the_winners_also_after_a_larger_budget_chooses_others(sweep):
    chosen = []
    for trials in (1, 6):
        result = sweep(toy_study(Linear(lr=1e-4)), trials=trials, seeds=1).run()
        client, runs = mlflow_runs(result)
        (fold,), params = runs_with(result, kind="fold"), result.folds["standard"].params
        assert {path: float(fold.data.params[path]) for path in params} == params
        assert fold.data.metrics["test/H"] == pytest.approx(result.test["H"])
        assert fold.inputs.dataset_inputs[0].dataset.digest == result.data["fingerprint"]
        assert {run.data.tags["mlflow.parentRunId"] for run in runs if run.data.tags["kind"] != "fold"} == {
            fold.info.run_id
        }

        winners = runs_with(result, winner="true")
        assert sorted(run.data.tags["round"] for run in winners) == ["linear", "offset"]
        assert {run.data.params["lr"] for run in winners} == {fold.data.params["lr"]}
        assert {run.info.run_id for run in runs if "★" in run.info.run_name} == {
            run.info.run_id for run in winners
        }
        if not chosen:
            client.set_tag(fold.info.run_id, "mlflow.note.content", "my note")
        chosen.append(params["linear.lr"])
    assert chosen[0] != chosen[1]
    assert fold.data.tags["mlflow.note.content"] == "my note"


def test_the_mean_follows_the_folds_that_have_a_result(sweep, tmp_path):
    data = write_features(tmp_path / "toy", domains="abc", each=5)
    assert runs_with(sweep(toy_study(trials=0), data=data, folds=["a"]).run(), kind="mean") == []
    for folds in (["a", "b"], ["a", "b", "c"]):
        result = sweep(toy_study(trials=0), data=data, folds=folds).run()
        (mean,) = runs_with(result, kind="mean")
        assert mean.data.metrics["test/ZSL"] == pytest.approx(result.test["ZSL"])
        assert mean.data.metrics["test/ZSL_ci95"] == pytest.approx(result.interval["ZSL"])
        assert mean.info.run_name.startswith("mean · ")
        assert (mean.info.status, mean.data.params["lr"]) == ("FINISHED", "NaN")


def test_a_run_that_the_user_deleted_stays_deleted(sweep):
    result = sweep(toy_study()).run()
    client, runs = mlflow_runs(result)
    client.delete_run(runs_with(result, winner="true")[0].info.run_id)
    sweep(toy_study()).run()
    assert len(mlflow_runs(result)[1]) == len(runs) - 1


@pytest.mark.figures
def test_the_settings_file_starts_with_the_chosen_settings(sweep, tmp_path):
    result = sweep(toy_study(trials=0), seeds=1).run()
    (fold,) = runs_with(result, kind="fold")
    file = mlflow_runs(result)[0].download_artifacts(fold.info.run_id, "settings.json", str(tmp_path))
    text = Path(file).read_text()
    assert "linear.lr" in text.splitlines()[4]
    assert json.loads(text)["folds"]["standard"]["params"] == result.folds["standard"].params


def test_small_numbers_are_written_out():
    assert [param_text(value) for value in (3.25e-05, 1e-07, 0.5, "e-05")] == [
        "0.0000325",
        "0.0000001",
        "0.5",
        "e-05",
    ]


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_before_training(sweep, workspace, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(UserError, match="Databricks, which is not supported"):
        sweep(toy_study()).run()
    assert not (workspace / "artifacts").exists()
    with pytest.raises(UserError, match="Databricks"):
        catch_up(Store(workspace), pytest.fail)
