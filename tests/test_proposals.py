import statistics

import optuna
from hypothesis import given
from hypothesis import strategies as st
from orchestrator.search.proposals import BEST_SHOWN, KNOWN_SHOWN, PENDING_SHOWN, Proposer, known_results

from orchestrator.core.records import Run
from orchestrator.core.space import uniform
from orchestrator.search.pruning import Medians

SPACE = {"a.x": uniform(-1, 1), "a.y": uniform(-1, 1)}


def trial(number, state="complete", **facts):
    names = dict.fromkeys(["fold", "series", "round"], "")
    return Run(
        kind="trial", number=number, state=state, params={}, settings={}, started=0, ended=0, **names, **facts
    )


def search(count, proposed=(), runs=()):
    proposer, proposed, runs = Proposer(SPACE, "H", seed=0), list(proposed), list(runs)
    for number in range(len(proposed), count):
        proposed.append(params := proposer.propose(proposed, runs[: known_results(number, 8)]))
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
def test_the_bars_are_the_medians_of_the_complete_trials(trials):
    medians = Medians("stage", "H")
    for number, (complete, scores) in enumerate(trials):
        curves = {"stage": [{"val/H": score} for score in scores]}
        medians.add(trial(number, "complete" if complete else "pruned", curves=curves))
    kept = [scores for complete, scores in trials if complete]
    if len(kept) < 3:
        assert medians.pruning() is None
    else:
        assert medians.pruning().levels == (0, *(statistics.median(each[i] for each in kept) for i in (1, 2)))
