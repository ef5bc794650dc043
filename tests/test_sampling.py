"""What samplers propose and pruners stop, without any training."""

import statistics

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.records import Run
from orchestrator.core.space import choice, integer, uniform
from orchestrator.search.pruning import Pruner
from orchestrator.search.sampling import BEST_SHOWN, KNOWN_SHOWN, PENDING_SHOWN, Sampler, known_results

SPACE = {"a.x": uniform(-1, 1), "a.y": uniform(-1, 1)}


def trial(number, state="complete", **facts):
    names = dict.fromkeys(["fold", "series", "round"], "")
    return Run(
        kind="trial", number=number, state=state, params={}, settings={}, started=0, ended=0, **names, **facts
    )


def search(count, proposed=(), runs=(), *, sampler="tpe", space=SPACE, first=()):
    sampler = Sampler(sampler, space, first, objective="H", window=8, seed=0)
    proposed, runs = list(proposed), list(runs)
    for number in range(len(proposed), count):
        if (params := sampler.propose(proposed, runs[: known_results(number, 8)])) is None:
            break
        proposed.append(params)
        score = 1.0 if number == 3 else -sum((value - 0.3) ** 2 for value in params.values())
        runs.append(trial(number, "failed" if number % 17 == 16 else "complete", metrics={"H": score}))
    return proposed, runs


def test_a_long_search_fits_on_a_bounded_history_that_keeps_the_best_and_resumes_alike(monkeypatch):
    seen, sample = [], optuna.samplers.TPESampler.sample_relative

    def watched(self, study, *arguments):
        seen.append([each.number for each in study.get_trials(deepcopy=False)])
        return sample(self, study, *arguments)

    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_relative", watched)
    proposed, runs = search(320)
    assert seen[100] == list(range(100))
    assert KNOWN_SHOWN + PENDING_SHOWN < len(seen[-1]) <= BEST_SHOWN + KNOWN_SHOWN + PENDING_SHOWN
    assert 3 in seen[-1]
    assert search(320, proposed[:300], runs[:300])[0] == proposed


@given(st.lists(st.tuples(st.booleans(), st.lists(st.floats(0, 100), min_size=3, max_size=3)), max_size=9))
def test_the_levels_are_the_medians_of_the_complete_trials(trials):
    medians = Pruner("median", "stage", "H")
    for number, (complete, scores) in enumerate(trials):
        curves = {"stage": [{"val/H": score} for score in scores]}
        medians.add(trial(number, "complete" if complete else "pruned", curves=curves))
    kept = [scores for complete, scores in trials if complete]
    if len(kept) < 3:
        assert medians.levels() is None
    else:
        assert medians.levels().levels == (0, *(statistics.median(each[i] for each in kept) for i in (1, 2)))


SAMPLERS = ["tpe", "random", "qmc", "gp", optuna.samplers.NSGAIISampler(population_size=4, seed=1)]


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda each: str(each)[:12].strip("<"))
def test_a_resumed_search_proposes_what_an_unbroken_one_does(sampler):
    options = {"sampler": sampler, "first": [{"a.x": 5, "a.y": 0}, {"a.x": 0, "a.y": 0}]}
    proposed, runs = search(17, **options)
    assert proposed[:2] == options["first"]
    assert search(17, proposed[:15], runs[:15], **options)[0] == proposed


def test_the_samplers_differ():
    assert len({str(search(15, sampler=each)[0]) for each in SAMPLERS}) == len(SAMPLERS)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda each: str(each)[:12].strip("<"))
def test_no_point_is_tried_twice_and_none_is_missed(sampler):
    space = {"a.x": choice(0.1, 0.3, 1, 1.0), "a.y": integer(0, 4)}
    first = [{"a.x": 7, "a.y": 0}, {"a.x": 1.0, "a.y": 0}, {"a.x": 1, "a.y": 0}]
    proposed, _ = search(40, sampler=sampler, space=space, first=first)
    cells = [(x, y) for x in (0.1, 0.3, 1) for y in range(5)]
    assert sorted(tuple(each.values()) for each in proposed) == [*cells, (7, 0)]


def test_optunas_own_grid_ends_with_its_last_cell():
    grid = optuna.samplers.GridSampler({"a.x": [-1, 0, 1], "a.y": [-0.5, 0, 0.5, 1]}, seed=0)
    proposed, _ = search(30, sampler=grid)
    cells = [(x, y) for x in (-1, 0, 1) for y in (-0.5, 0, 0.5, 1)]
    assert sorted(tuple(each.values()) for each in proposed) == cells


@given(st.lists(st.lists(st.integers(0, 9), min_size=10, max_size=10), max_size=12))
def test_asha_stops_a_trial_where_optunas_pruner_does(curves):
    theirs = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    study, ours = optuna.create_study(direction="maximize", pruner=theirs), Pruner("asha", "stage", "H")
    for number, scores in enumerate(curves):
        asked, reports = study.ask(), len(scores)
        for report, score in enumerate(scores, 1):
            asked.report(score, report)
            if asked.should_prune():
                reports = report
                break
        curve, levels = [{"val/H": score} for score in scores], ours.levels()
        kept = (levels and levels.cut(curve)) or curve
        assert len(kept) == reports
        ours.add(trial(number, "complete" if kept == curve else "pruned", curves={"stage": kept}))
