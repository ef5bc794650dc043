"""Which of a fold's results stand, when one version of a study has been run at several budgets.

A result is kept until another covers its budget. Many trials with one seed and few trials with many seeds
do not cover each other, so both are kept. The one with the most trials comes first, and is the fold's result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.budget import Budget, Trials
from orchestrator.core.metrics import Metrics, mean_metrics
from orchestrator.core.records import (
    FoldResult,
    Run,
    StudyFolder,
    round_names,
    round_series,
    shared_stages,
    winner,
)
from orchestrator.core.tested import with_intervals

Params = dict[str, Any]


def standing_results(folder: StudyFolder, fold: str) -> list[FoldResult]:
    """The results that stand, the largest budget first. Each is complete, whichever release wrote it."""
    stored = folder.fold_results(fold)
    if stored and "budget" not in stored[0].model_fields_set:
        stored = _uncovered(_recover(folder, fold, stored[0]))
    return [result if result.sampling else with_intervals(folder, fold, result) for result in stored]


def record_result(folder: StudyFolder, fold: str, result: FoldResult) -> FoldResult:
    """Store a sweep's result unless a larger one covers it. Returns the fold's result from now on."""
    results = _uncovered([result, *standing_results(folder, fold)])
    folder.save_fold_results(fold, results)
    folder.finish_fold(fold)
    return results[0]


@dataclass(frozen=True)
class RoundTrials:
    """The trials of one round in one fold, in order."""

    trials: list[Run]
    is_threshold: bool
    winner: Run


def rounds_behind(folder: StudyFolder, fold: str, result: FoldResult) -> dict[str, RoundTrials]:
    """The rounds that led to a result, without the trials that a sweep with a larger budget has added."""
    header, budget, rounds, chosen = folder.read("study"), result.budget, {}, Params()
    for name in round_names(header):
        is_threshold = name not in budget.rounds
        count = (budget.threshold if is_threshold else budget.rounds[name]).total
        trials = folder.runs(fold, round_series(name, chosen))[:count]
        if not any(run.state == "complete" for run in trials):  # its records have been deleted
            break
        best = winner(trials, "H" if is_threshold else header["tags"]["objective"])
        rounds[name] = RoundTrials(trials, is_threshold, best)
        chosen |= best.params
    return rounds


def _uncovered(results: Sequence[FoldResult]) -> list[FoldResult]:
    """Of results with equal budgets, the first is kept."""
    kept: list[FoldResult] = []
    for result in sorted(results, key=lambda each: each.budget.size, reverse=True):
        if not any(larger.budget.covers(result.budget) for larger in kept):
            kept.append(result)
    return kept


@dataclass(frozen=True)
class _Search:
    """What a search had chosen after some of its rounds, and what it had spent."""

    params: Params = field(default_factory=dict)
    val: Metrics = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)


def _recover(folder: StudyFolder, fold: str, latest: FoldResult) -> list[FoldResult]:
    """The results of a fold that has no budget on record, worked out from its runs.

    Release 0.1.0 stored only the latest result, whatever its budget, but it kept every trial and seed.
    """
    header, series = folder.read("study"), dict[str, list[Run]]()
    for run in folder.runs(fold):
        series.setdefault(run.series, []).append(run)
    searches = [_Search()]
    for name in round_names(header):
        searches = [after for each in searches for after in _after_round(each, name, series, header)]
    fixed = {path: value for path, value in latest.params.items() if path not in header["searched"]}

    def budget_of(search: _Search, seeds: Sequence[Run]) -> Budget:
        return search.budget.with_seeds(len(seeds), shared_stages(seeds))

    # The seeds of an unfinished fold may be only some of those that were asked for.
    is_finished = folder.fold(fold)["finished"]
    latest_budget, others = Budget(seeds=len(latest.seeds)), []
    for name, runs in series.items():
        if runs[0].kind != "final":
            continue
        seeds = _numbered_from_zero(runs)
        for search in searches:
            is_replay = not search.budget.rounds
            if not is_replay and search.params != runs[0].params:
                continue
            if name == latest.series:
                latest_budget = budget_of(search, runs[: len(latest.seeds)])
            if is_finished and seeds and all(run.state == "complete" for run in runs):
                models = [folder.store.describe(str(run.model)) for run in seeds]
                scores = [run.metrics for run in seeds]
                others.append(
                    FoldResult(
                        params={**fixed, **runs[0].params},
                        val=search.val,
                        test=mean_metrics(scores),
                        interval={},
                        seeds=scores,
                        selection=latest.selection,
                        validation_domain=latest.validation_domain,
                        series=name,
                        model=models[0],
                        models=models,
                        budget=budget_of(search, seeds),
                    )
                )
    return [latest.model_copy(update={"budget": latest_budget}), *others]


def _after_round(
    before: _Search, name: str, series: dict[str, list[Run]], header: Params
) -> Iterator[_Search]:
    """A search for each trial that led the round for a time, with the most trials among which it wins."""
    trials = _numbered_from_zero(series.get(round_series(name, before.params), []))
    is_threshold = any(header["threshold"] in run.params for run in trials)
    objective = "H" if is_threshold else header["tags"]["objective"]
    leaders: list[Run] = []
    for run in trials:
        if run.state == "complete" and (
            not leaders or run.metrics[objective] > leaders[-1].metrics[objective]
        ):
            leaders.append(run)
    ends = [*(run.number for run in leaders[1:]), len(trials)]
    for leader, end in zip(leaders, ends, strict=False):
        spent = Trials.count(run.state for run in trials[:end])
        budget = before.budget.with_round(name, spent, is_threshold=is_threshold)
        yield _Search({**before.params, **leader.params}, leader.metrics, budget)


def _numbered_from_zero(runs: Sequence[Run]) -> list[Run]:
    """The runs of a series before its first gap, which a sweep that was stopped may have left."""
    return [run for number, run in enumerate(runs) if run.number == number]
