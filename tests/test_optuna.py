"""Samplers, pruners, ranges and timeouts as users give them, and the Optuna study that they get back."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import optuna
import psutil
import pytest
import requests
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState

from orchestrator import Result, Round, Situation, Sweep, UserError, choice, integer, log_uniform, uniform
from orchestrator import sweep as command
from orchestrator.core.options import seconds_of
from orchestrator.core.ranges import from_first_release
from orchestrator.core.space import from_text, to_text
from orchestrator.core.store import Store
from orchestrator.reports.studies import choose_studies
from search_spaces.cocoa import cocoa
from search_spaces.dsen import dsen
from tests.toys import Linear, toy_study, write_features


@pytest.fixture
def sweep(toy_data, workspace):
    def make(study=None, **options):
        given = {"data": toy_data, "workspace": workspace, "local": True, "seeds": 1, **options}
        return Sweep(study or toy_study(), **given)

    return make


def tried(result, *paths):
    frame = result.to_frame().query("not is_threshold")
    return sorted(frame[list(paths)].itertuples(index=False, name=None))


def test_a_grid_tries_each_listed_cell_once_and_leaves_ranges_at_their_defaults(
    toy_data, workspace, run_main
):
    flags = ["--study", "cmt", "--data", toy_data, "--workspace", workspace, "--local", "--seeds", "1"]
    flags += [
        "--sampler",
        "grid",
        "--search",
        "cmt.hidden=4,8,8",
        "cmt.steps=1,2,3,4,5,6,7,8,9,10,11",
        "--json",
    ]
    status, out, _ = run_main(command, *flags)
    result = Result.model_validate_json(out)
    assert status == 0
    assert tried(result, "cmt.hidden", "cmt.steps") == [(h, s) for h in (4, 8) for s in range(1, 12)]
    assert set(result.folds["standard"].params) == {"cmt.hidden", "cmt.steps", "offset.γ"}
    plan = json.loads(run_main(command, *flags, "--plan")[1])
    assert (plan["items"][0]["cached"], sum(item["to_run"] for item in plan["items"])) == (22, 0)


@pytest.mark.parametrize(("trials", "expected"), [(0, 1), (2, 2), (50, 3)])
def test_trials_that_are_asked_for_cap_a_grid(sweep, trials, expected):
    result = sweep(sampler="grid", search={"linear.steps": [1, 2, 3]}, trials=trials).run()
    assert sum(result.training_trials.values()) == expected


def test_a_search_ends_when_it_has_tried_every_choice(sweep):
    rates = (0.001, 0.003, 0.01, 0.03, 0.1)
    six = sweep(search={"linear.lr": choice(*rates)}, trials=6)
    assert six.plan().items[0].to_run == 5
    assert tried(six.run(), "linear.lr") == [(rate,) for rate in rates]
    assert not six.plan().has_jobs


def test_a_sampler_of_your_own_is_used_and_its_study_is_found_again(sweep):
    sampler = optuna.samplers.PartialFixedSampler({"linear.steps": 3}, optuna.samplers.RandomSampler(seed=1))
    own = sweep(sampler=sampler, search={"linear.steps": "1:30"})
    result = own.run()
    assert tried(result, "linear.steps") == [(3,), (3,), (3,), (20,)]
    assert not own.plan().has_jobs
    assert replace(own, sampler=optuna.samplers.RandomSampler(seed=2)).run().version != result.version


def test_pruners_differ_and_the_studys_own_search_stays_the_headline(sweep, workspace):
    results = {rule: sweep(trials=16, pruner=rule).run() for rule in (None, "asha", "none")}
    pruned = {rule: result.trials["pruned"] for rule, result in results.items()}
    assert pruned["none"] == 0 < min(pruned[None], pruned["asha"])
    first_report = [t for t in results["asha"].optuna_study().trials if len(t.intermediate_values) == 1]
    assert first_report  # which the median rule never judges by
    titles = [study.title for study in choose_studies(Store(workspace))]
    assert (titles[0], set(titles[1:])) == ("toy_toy", {"toy_toy (pruner asha)", "toy_toy (pruner none)"})


class Clocked(Linear):
    """Each of its jobs makes an hour pass."""

    def build(self, problem):
        Clocked.hours.append(1)
        return super().build(problem)


def test_a_timeout_tests_the_best_so_far_and_the_next_run_goes_on(sweep, new_workspace, monkeypatch):
    clock = time.monotonic
    monkeypatch.setattr(Clocked, "hours", [], raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock() + 3600 * len(Clocked.hours))
        result = sweep(toy_study(Clocked()), trials=12, timeout="2h30m").run()
    trials = result.to_frame().query("not is_threshold")
    assert list(trials["number"]) == [0, 1, 2]
    assert result.folds["standard"].params["linear.lr"] == trials["linear.lr"][trials["val/H"].idxmax()]
    assert any("after 3 of its 12 trials" in note for note in result.notes)

    whole = sweep(toy_study(Clocked()), trials=12)
    assert whole.plan().items[0].cached == 3
    assert whole.run().test == replace(whole, workspace=new_workspace("unbroken")).run().test


def test_a_timeout_that_has_passed_still_gives_each_round_and_fold_a_winner(sweep, tmp_path):
    rounds = [
        Round("rate", {"linear.lr": log_uniform(0.01, 1)}),
        Round("length", {"linear.steps": integer(1, 9)}),
    ]
    data = write_features(tmp_path / "domains", domains="abc")
    result = sweep(replace(toy_study(), rounds=rounds), data=data, timeout=1e-6).run()
    assert [fold.budget.trials_by_round for fold in result.folds.values()] == [(1, 1)] * 3


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("2h", 7200), ("1h 30min", 5400), ("1.5D", 129600), (90, 90), (timedelta(hours=1), 3600)],
)
def test_a_timeout_may_be_written_in_the_usual_ways(given, seconds):
    assert seconds_of(given) == seconds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": "2"}, "with its unit"),
        ({"timeout": "0s"}, "longer than zero"),
        ({"sampler": "tep"}, "Unknown sampler"),
        ({"sampler": optuna.samplers.TPESampler}, "Unknown sampler"),
        ({"pruner": "hyperband"}, "Unknown pruner"),
        ({"search": {"linear.lr": "log:0:1"}}, "not a range"),
        ({"search": {"linear.lr": "3:1"}}, "not a range"),
        ({"search": {"linear.lr": "normal:0:1"}}, "Give LOW:HIGH"),
        ({"search": {"linear.lr": "fast,slow"}}, "linear.lr='fast' is not allowed"),
        ({"search": {"linear.lr": 0.1}}, "must be a distribution"),
        ({"search": {"linear.steps": "0.5:9"}}, "whole numbers"),
        ({"search": {"linear.steps": "1:4"}, "sampler": "grid"}, "values of linear.steps listed"),
        ({"search": {"linear.rate": "0:1"}}, "Unknown setting"),
        ({"search": {"backbone.image_size": "8,16"}}, "backbone"),
        ({"search": {"offset.gamma": "0,1"}}, "found exactly"),
        ({"search": {"linear.lr": "0:1"}, "set": {"linear.LR": 1}}, "both fixed"),
        ({"search": {"linear.lr": "0:1"}, "study": toy_study(trials=0)}, "Add --trials"),
    ],
)
def test_a_wrong_search_is_refused_by_name(sweep, options, message):
    with pytest.raises(UserError, match=message):
        sweep(**options).plan()


def test_a_field_joins_the_round_of_its_stage_or_gets_one_in_its_place():
    ranges = {"heads.lambda1": "log:0.1:10", "heads.hidden": "256,1024", "finetune.epochs": uniform(1, 9)}
    heads, finetune, _ = dsen(Situation()).search(ranges).rounds
    assert (heads.space["heads.λ1"], heads.space["heads.hidden"]) == (log_uniform(0.1, 10), choice(256, 1024))
    assert "heads.α" in heads.space and "finetune.epochs" in finetune.space

    study = cocoa(Situation(frozen=True))
    without = replace(study, rounds=[study.rounds[0], study.rounds[2]])
    rounds = without.search({"offset.gamma": "0:1", "generator.steps": "log:10:100"}).rounds
    assert [each.name for each in rounds] == ["encoder", "generator", "classifier", "offset"]
    assert rounds[1].space == {"generator.steps": integer(10, 100, log=True)}


@pytest.mark.parametrize(
    "values",
    [
        uniform(-1, 1 / 3),
        log_uniform(1e-7, 20),
        integer(1, 8, log=True),
        IntDistribution(0, 64, step=16),
        FloatDistribution(0, 1, step=0.25),
        choice("a:b", "c,d", None, True, 0.5),
    ],
)
def test_a_distribution_survives_being_stored_as_text(values):
    assert from_text(to_text(values)) == values


def test_the_first_releases_ranges_are_read():
    stored = "Range(low=np.float64(0.05), high=20, log=True, whole=False)"
    assert from_first_release(stored) == to_text(log_uniform(0.05, 20.0))
    assert from_first_release("Choice(examples=('a', 1.0, None))") == to_text(choice("a", 1.0, None))


def test_the_optuna_study_has_true_states_and_curves_and_can_be_plotted(sweep):
    study = toy_study(Linear(fault="exception", fault_above=0.1, lr=5e-5))  # a default outside the range
    result = sweep(study, trials=24, search={"linear.steps": [20]}, sampler="random").run()
    view, frame = result.optuna_study(), result.to_frame().query("round == 'linear'")
    states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
    assert isinstance(view, optuna.Study)
    assert [trial.state for trial in view.trials] == [states[state] for state in frame["state"]]
    assert set(frame["state"]) == set(states)
    assert [trial.params["linear.lr"] for trial in view.trials] == list(frame["linear.lr"])
    assert view.best_params["linear.lr"] == result.folds["standard"].params["linear.lr"]
    assert list(view.best_trial.intermediate_values) == [4, 8, 12, 16, 20]
    assert view.best_trial.intermediate_values[20] == pytest.approx(view.best_value)
    for plot in ("optimization_history", "intermediate_values", "parallel_coordinate", "param_importances"):
        assert getattr(optuna.visualization, f"plot_{plot}")(view).data

    threshold = result.optuna_study(round="offset", fold="standard")
    assert threshold.best_value == result.folds["standard"].val["H"]
    with pytest.raises(UserError, match="Did you mean offset"):
        result.optuna_study(round="ofset")


def test_the_dashboard_serves_every_round_on_loopback(sweep, workspace):
    result = sweep(trials=5).run()
    command = [sys.executable, "-m", "orchestrator.ui", "--optuna", "--workspace", workspace, "--port", "0"]
    with psutil.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert {each.laddr.ip for each in server.net_connections()} == {"127.0.0.1"}
            assert "Optuna Dashboard" in requests.get(address).text
            api = address.replace("dashboard", "api/studies")
            listed = requests.get(api).json()["study_summaries"]
            assert [each["study_name"] for each in listed] == [
                "toy_toy standard linear",
                "toy_toy standard offset",
            ]
            (best,) = requests.get(f"{api}/{listed[0]['study_id']}").json()["best_trials"]
            assert best["values"] == [result.optuna_study().best_value]
        finally:
            server.terminate()


def test_nothing_outside_a_given_range_is_tried(sweep):
    ranges = {"linear.lr": "0.1:0.5:0.1", "linear.steps": "3:9:6", "offset.gamma": "0.5:0.9"}
    result = sweep(search=ranges, trials=12).run()
    points = [(round(rate, 9), steps) for rate, steps in tried(result, "linear.lr", "linear.steps")]
    assert points == [(rate / 10, steps) for rate in range(1, 6) for steps in (3, 9)]
    assert 0.5 <= result.folds["standard"].params["offset.γ"] <= 0.9


def test_a_grid_outlives_a_first_value_that_always_fails_and_says_when_it_is_cut(sweep):
    study = replace(toy_study(Linear(fault="exception", fault_above=0.5)), rounds=[])
    search = {"linear.lr": [1, 0.01], "linear.steps": range(1, 10)}
    result = sweep(study, sampler="grid", search=search, trials=11).run()
    assert result.training_trials == {"complete": 2, "failed": 9, "pruned": 0}
    assert any("first 11 of its grid's 18 cells" in note for note in result.notes)
