"""Runs that are logged while they train, by a Tracker that the tests drive."""

import math
import sys
import time
from unittest.mock import patch

import pytest
from mlflow import MlflowClient

from orchestrator import Sweep
from orchestrator.core.store import Store
from orchestrator.tracking import tracker as tracker_module
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.viewer import catch_up
from tests.cluster.harness import free_port, is_listening, wait_for
from tests.toys import toy_study
from tests.tracking.browsing import stopped_at_end
from tests.tracking.reading import folder_of, mlflow_runs, runs_with

CURVE = [{"step": step, "loss/total/cs": 1 / step, "images_per_second": 99.0} for step in (5, 10, 15)]


@pytest.fixture
def study(toy_data, workspace):
    return Sweep(toy_study(trials=1), toy_data, seeds=1, workspace=workspace, local=True)


@pytest.fixture
def result(study, monkeypatch):
    monkeypatch.setattr(tracker_module, "LIVE_DELAY_SECONDS", 0.0)
    return study.run()


def new_trial(result):
    """One that MLflow has not heard of, as it is when it has ended."""
    (first,) = [run for run in folder_of(result).runs() if run.round == "linear"]
    return first.model_copy(update={"number": 7, "curves": {"linear": CURVE}})


def running(trial, reports):
    so_far = {"curves": {"linear": CURVE[:reports]}, "started": time.time(), "ended": time.time()}
    return trial.model_copy(update={"state": "running", "metrics": {}, "threshold": None, **so_far})


def tracking(result):
    return Tracker(folder_of(result), ["standard"], pytest.fail)


def shown(result, trial):
    """The trial's only run, and the steps of its loss."""
    (run,) = runs_with(result, record=trial.path)
    history = mlflow_runs(result)[0].get_metric_history(run.info.run_id, "linear/loss/total/cs")
    return run, sorted(point.step for point in history)


def wait_for_steps(result, trial, steps):
    def has_them():
        found = runs_with(result, record=trial.path, state="running")
        if not (found and found[0].info.status == "RUNNING" and "val/H" in found[0].data.metrics):
            return False
        return shown(result, trial)[1] == steps

    wait_for(has_them)
    return shown(result, trial)[0]


def assert_grows_and_ends(result):
    trial = new_trial(result)
    with tracking(result) as tracker:
        tracker.log(running(trial, 0))
        first = wait_for_steps(result, trial, [])
        assert float(first.data.params["lr"]) == trial.params["linear.lr"]
        assert math.isnan(first.data.metrics["val/H"])
        assert "offset.γ" not in first.data.params
        tracker.log(running(trial, 2))
        assert wait_for_steps(result, trial, [5, 10]).data.metrics["linear/images_per_second"] == 99
        tracker.log(trial)
    run, steps = shown(result, trial)
    assert (run.info.run_id, run.info.status, steps) == (first.info.run_id, "FINISHED", [5, 10, 15])
    assert run.data.metrics["val/H"] == trial.metrics["H"]
    assert float(run.data.params["offset.γ"]) == trial.threshold


def test_a_trial_appears_when_it_starts_and_its_curves_grow(result):
    assert_grows_and_ends(result)


@pytest.mark.figures
def test_the_same_on_a_tracking_server(study, new_workspace, monkeypatch):
    port, home = free_port(), new_workspace("server")
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--backend-store-uri", f"sqlite:///{home}/mlflow.db"]
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    with stopped_at_end(command, cwd=home):
        wait_for(lambda: is_listening(port))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        result = study.run()
        client, (fold,) = mlflow_runs(result)[0], runs_with(result, kind="fold")
        assert fold.data.metrics["test/H"] == pytest.approx(result.test["H"])
        assert fold.inputs.dataset_inputs[0].dataset.name == "toy"
        (final,) = runs_with(result, kind="final")
        assert {"model", "settings.json"} < {file.path for file in client.list_artifacts(final.info.run_id)}
        assert_grows_and_ends(result)
        assert "viewStateShareKey" in catch_up(Store(result.workspace), pytest.fail)
        assert len(mlflow_runs(result)[1]) == 1 + 1 + 2 + 1 + 1


def test_a_quick_trial_is_sent_as_one_batch(result, monkeypatch):
    monkeypatch.setattr(tracker_module, "LIVE_DELAY_SECONDS", 60.0)
    trial, batches = new_trial(result), []
    log_batch = MlflowClient.log_batch

    def counted(client, run_id, *lists):
        batches.append(run_id)
        log_batch(client, run_id, *lists)

    with patch.object(MlflowClient, "log_batch", counted), tracking(result) as tracker:
        for reports in range(3):
            tracker.log(running(trial, reports))
            time.sleep(2 * tracker_module.SECONDS_BETWEEN_WRITES)
        tracker.log(trial)
    run, steps = shown(result, trial)
    assert (batches.count(run.info.run_id), steps) == (1, [5, 10, 15])


@pytest.mark.parametrize("closer", ["this sweep", "the next sweep", "the ui"])
def test_an_interrupted_trial_is_closed_and_then_continued(result, study, closer):
    trial = new_trial(result)
    if closer == "this sweep":
        with pytest.raises(KeyboardInterrupt), tracking(result) as tracker:
            tracker.log(running(trial, 2))
            wait_for_steps(result, trial, [5, 10])
            raise KeyboardInterrupt
    else:  # after a kill, which closes nothing
        mirror = Mirror(folder_of(result), result.tracking_uri, pytest.fail)
        mirror.start_fold("standard")
        mirror.log([running(trial, 2)])
        if closer == "the ui":
            catch_up(Store(result.workspace), pytest.fail)
        else:
            study.run()
    closed = shown(result, trial)[0]
    assert (closed.info.status, closed.data.tags["state"]) == ("KILLED", "interrupted")
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(result)[1]}

    with tracking(result) as tracker:
        tracker.log(running(trial, 1))
        wait_for_steps(result, trial, [5, 10])
        tracker.log(trial)
    run, steps = shown(result, trial)
    assert (run.info.run_id, run.info.status, steps) == (closed.info.run_id, "FINISHED", [5, 10, 15])


def test_a_failed_trial_that_runs_again_gets_a_clean_run(result):
    trial = new_trial(result)
    failed = running(trial, 2).model_copy(update={"state": "failed", "error": "out of memory"})
    Mirror(folder_of(result), result.tracking_uri, pytest.fail).log([failed, running(trial, 1), trial])
    run, steps = shown(result, trial)
    assert (run.info.status, steps, "error" in run.data.tags) == ("FINISHED", [5, 10, 15], False)


def test_a_seed_that_starts_and_turns_out_to_be_cached_keeps_its_run(result):
    (seed,) = [run for run in folder_of(result).runs() if run.kind == "final"]
    before = repr(shown(result, seed))
    Mirror(folder_of(result), result.tracking_uri, pytest.fail).log([running(seed, 0), seed])
    assert repr(shown(result, seed)) == before


def test_a_pruned_trial_shows_only_a_threshold_that_it_used(result):
    trial = new_trial(result).model_copy(update={"state": "pruned", "threshold": 0.25})
    released = trial.model_copy(update={"number": 8, "threshold": None})
    Mirror(folder_of(result), result.tracking_uri, pytest.fail).log([running(trial, 1), trial, released])
    runs = [shown(result, each)[0] for each in (trial, released)]
    assert [(run.info.run_name, run.info.status, run.data.params["offset.γ"]) for run in runs] == [
        ("linear 7 pruned", "FINISHED", "0.25"),
        ("linear 8 pruned", "FINISHED", "NaN"),
    ]


def test_a_replacement_that_a_kill_cut_short_is_finished(result, study):
    client, runs = mlflow_runs(result)
    client.delete_tag(runs_with(result, kind="fold")[0].info.run_id, "record")
    study.run()
    assert sorted(run.data.tags["record"] for run in mlflow_runs(result)[1]) == sorted(
        run.data.tags["record"] for run in runs
    )
