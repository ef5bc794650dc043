"""Whole studies in one process, with the real Optuna."""

import gc
import json
import re
from dataclasses import replace

import pytest

from orchestrator import Sweep
from orchestrator import sweep as command
from orchestrator.cluster import compute
from orchestrator.core.errors import UserError
from orchestrator.core.records import StudyFolder
from orchestrator.core.space import log_uniform, uniform
from orchestrator.core.store import Store
from orchestrator.core.study import Round
from orchestrator.runner import worker
from orchestrator.runner.scheduler import Scheduler, SweepFailed
from tests.toys import Linear, toy_study, write_features

SMALL_DSEN = {"heads.hidden": 16, "heads.steps": 30}


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that really ran."""
    ran, run_pack = [], compute.run_pack
    monkeypatch.setattr(
        compute,
        "run_pack",
        lambda store, pack, *rest, **more: ran.extend(pack) or run_pack(store, pack, *rest, **more),
    )
    return ran


@pytest.fixture
def sweep(toy_data, workspace):
    return lambda study, **options: Sweep(
        study, **{"data": toy_data, "workspace": workspace, "local": True, **options}
    )


def runs_of(result, kind=None):
    runs = StudyFolder(Store(result.workspace), result.study, result.version).runs()
    return [run for run in runs if kind in (None, run.kind, run.round)]


def story(result):
    return [(run.round, run.number, run.params, run.state, run.metrics) for run in runs_of(result, "linear")]


def test_a_study_learns_and_the_winner_is_the_best_on_validation(sweep):
    result = sweep(toy_study(trials=16)).run()
    trials, fold = runs_of(result, "linear"), result.folds["standard"]
    best = max((run for run in trials if run.state == "complete"), key=lambda run: run.metrics["H"])
    assert fold.params["linear.lr"] == best.params["linear.lr"]
    assert fold.val["H"] == pytest.approx(best.metrics["H"])
    assert result.test["ZSL"] > 60  # chance is 17
    assert result.test["H"] == pytest.approx((fold.seeds[0]["H"] + fold.seeds[1]["H"]) / 2)
    assert fold.seeds[0] != fold.seeds[1]
    pruned = [run for run in trials if run.state == "pruned"]
    assert len(pruned) == result.trials["pruned"] > 0
    assert all(run.curves["linear"][-1]["step"] < 20 for run in pruned)


def test_a_finished_study_trains_nothing_again(sweep, jobs):
    first = sweep(toy_study()).run()
    assert len(jobs) == 4 + 2  # the threshold's round retrains nothing
    assert sweep(toy_study()).run() == first
    assert len(jobs) == 6


def test_a_raised_budget_continues_as_if_it_had_been_asked_at_once(sweep, new_workspace, jobs):
    sweep(toy_study(window=2), trials=9, seeds=1).run()
    jobs.clear()
    continued = sweep(toy_study(window=2), trials=14, seeds=2).run()
    assert sum(job.validate for job in jobs) == 5
    fresh = sweep(toy_study(window=2), trials=14, seeds=2, workspace=new_workspace("fresh")).run()
    assert story(continued) == story(fresh)
    assert continued.folds["standard"].seeds == fresh.folds["standard"].seeds


def test_threshold_trials_are_counted_apart(run_main, toy_data, workspace):
    flags = ["--study", "eszsl", "--data", toy_data, "--workspace", workspace, "--local", "--seeds", 1]
    plan = json.loads(run_main(command, *flags, "--trials", 0, "--plan", "--json")[1])
    assert (plan["runs"], plan["threshold_trials"]) == (1 + 1, 2)
    assert "threshold, no" in run_main(command, *flags, "--plan")[1]
    _, out, err = run_main(command, *flags, "--trials", 0, "--json")
    result = json.loads(out)
    assert result["training_trials"] == {"complete": 1, "failed": 0, "pruned": 0}
    assert result["threshold_trials"] == {"complete": 2, "failed": 0, "pruned": 0}
    assert re.findall(r"^\[(.*?)\]", err, re.MULTILINE) == ["1/2", "threshold 1/2", "threshold 2/2", "2/2"]
    assert "Training trials: 1 complete" in err
    assert "Threshold trials, which train nothing: 2" in err


def test_who_finishes_first_changes_nothing(sweep, new_workspace, monkeypatch):
    in_order = sweep(toy_study(trials=18, window=4)).run()
    take = Scheduler.take
    monkeypatch.setattr(
        Scheduler, "take", lambda self, kind, _: self._queues[kind].reverse() or take(self, kind, 3)
    )
    shuffled = sweep(toy_study(trials=18, window=4), workspace=new_workspace("other")).run()
    assert story(shuffled) == story(in_order)


def test_scrambling_the_test_rows_changes_no_choice(sweep, tmp_path):
    scrambled = write_features(tmp_path / "scrambled", scramble=lambda role, split, domain: split == "test")
    options = {"frozen": True, "trials": 12, "seeds": 1, "set": SMALL_DSEN}
    clean, other = (
        sweep("dsen", **options, **data).run().folds["standard"] for data in ({}, {"data": scrambled})
    )
    assert (clean.params, clean.val) == (other.params, other.val)
    assert clean.test["ZSL"] > other.test["ZSL"] + 20


@pytest.mark.parametrize(
    ("fault", "cause"), [("nan", "loss is nan"), ("exception", "the toy broke"), ("memory", "allocate")]
)
def test_a_fault_fails_that_trial_alone(sweep, fault, cause):
    result = sweep(toy_study(Linear(fault=fault, fault_above=0.01), trials=8)).run()
    trials = runs_of(result, "linear")
    assert [run.state == "failed" for run in trials] == [run.params["linear.lr"] > 0.01 for run in trials]
    failed = [run for run in trials if run.state == "failed"]
    assert len(failed) == result.trials["failed"] > 0
    assert all(cause in run.error for run in failed)


def test_a_round_in_which_everything_fails_stops_early_and_is_retried(sweep, jobs):
    for _ in range(2):
        jobs.clear()
        with pytest.raises(SweepFailed, match="ZeroDivisionError: the toy broke"):
            sweep(toy_study(Linear(fault="exception"), trials=100)).run()
        assert 8 <= len(jobs) <= 16


def test_no_trials_runs_the_defaults_and_still_validates_the_threshold(sweep):
    result = sweep("dsen", frozen=True, trials=0, seeds=1, set=SMALL_DSEN).run()
    params, (paper, exact) = result.folds["standard"].params, runs_of(result, "gate")
    assert [params[f"heads.{name}"] for name in ("λ1", "λ2", "α")] == [5, 1, 0.1]
    assert paper.params == {"gate.τ": 0.8}
    assert params["gate.τ"] == exact.params["gate.τ"] == runs_of(result, "heads")[0].threshold
    assert exact.metrics["H"] > paper.metrics["H"]


def test_a_fixed_threshold_is_the_one_that_trials_are_ranked_at(sweep):
    result = sweep(toy_study(), set={"offset.gamma": "0"}).run()
    assert {run.threshold for run in runs_of(result)} == {0}
    assert result.test["H"] == result.test["H_plain"]
    assert not runs_of(result, "offset")


def test_a_plan_stores_nothing_and_sees_the_cache(sweep, tmp_path):
    fresh = sweep(toy_study(), workspace=tmp_path / "absent").plan()
    assert not (tmp_path / "absent").exists()
    assert [(item.cached, item.to_run) for item in fresh.items] == [(0, 4), (0, 4), (0, 2)]
    assert min(fresh.seconds, fresh.memory, fresh.disk) > 0
    sweep(toy_study()).run()
    later = sweep(toy_study(), seeds=3).plan()
    assert [(item.cached, item.to_run) for item in later.items] == [(4, 0), (4, 0), (2, 1)]


def test_changed_data_or_search_space_is_another_study_and_the_change_is_named(sweep, tmp_path):
    data = write_features(tmp_path / "mine")
    first = sweep(toy_study(), data=data).run()
    narrower = sweep(
        replace(toy_study(), rounds=[Round("linear", {"linear.lr": log_uniform(0.1, 0.2)})]), data=data
    )
    assert [change.split(":")[0] for change in narrower.plan().changes] == ["linear.lr in round linear"]
    write_features(data, noise=5.0)
    assert [change.split(":")[0] for change in sweep(toy_study(), data=data).plan().changes] == ["data"]
    second = sweep(toy_study(), data=data).run()
    assert second.version != first.version
    assert second.test["ZSL"] < first.test["ZSL"]
    assert narrower.run().training_trials["complete"] == 4  # though the first trial lies outside that space


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"linear.rate": uniform(0, 1)}, "Unknown setting"),
        ({"linear.steps": uniform(0.5, 9)}, "linear.steps=0.5 is not allowed"),
        ({"backbone.image_size": uniform(8, 9)}, "cannot search backbone"),
    ],
)
def test_a_wrong_search_space_is_refused(sweep, space, message):
    with pytest.raises(UserError, match=message):
        sweep(replace(toy_study(), rounds=[Round("mine", space)])).plan()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Add --frozen"),
        ({"frozen": True, "set": {"backbone.name": "resnet18"}}, "names a backbone"),
        ({"frozen": True, "folds": ["standart"]}, "Did you mean standard"),
        ({"frozen": True, "seeds": 0}, "--seeds must be from 1"),
        ({"frozen": True, "workers": 2}, "--local is one process"),
        ({"data": None}, "needs --data"),
    ],
)
def test_a_sweep_that_cannot_run_says_why(sweep, options, message):
    with pytest.raises(UserError, match=message):
        sweep("dsen", **options).run()


def test_a_finished_job_frees_its_models_without_the_collector(sweep, monkeypatch):
    monkeypatch.setattr(worker, "SECONDS_WORTH_COLLECTING", float("inf"))
    gc.collect()
    gc.disable()
    try:
        sweep("eszsl", trials=6).run()
        assert sum(type(each).__name__ == "Products" for each in gc.get_objects()) == 0
    finally:
        gc.enable()
