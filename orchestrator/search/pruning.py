"""Optuna's pruning rules over the known results, as levels that travel with a job."""

import bisect

from orchestrator.core.records import Run
from orchestrator.runner.jobs import PruningLevels

TRIALS_BEFORE_MEDIAN = 3
REDUCTION = 3  # ASHA keeps the best third at reports 1, 3, 9 and so on


class Pruner:
    """One stage's validation scores at each report, over the trials added so far."""

    def __init__(self, rule: str, stage: str, objective: str) -> None:
        self._rule, self._stage, self._metric = rule, stage, f"val/{objective}"
        self._completed = 0
        self._lengths: set[int] = set()
        self._scores: dict[int, list[float]] = {}  # sorted, by report from 1

    def add(self, run: Run) -> None:
        curve = run.curves.get(self._stage, [])
        if run.state == "complete":
            self._completed += 1
            self._lengths.add(len(curve))
        if run.state == "complete" or (run.state == "pruned" and self._rule == "asha"):
            for report, entry in enumerate(curve, 1):
                bisect.insort(self._scores.setdefault(report, []), entry.get(self._metric, 0))

    def levels(self) -> PruningLevels | None:
        """None where there is too little to go by, or where curves differ in length."""
        needed = TRIALS_BEFORE_MEDIAN if self._rule == "median" else 1
        if self._rule == "none" or self._completed < needed or len(self._lengths) > 1:
            return None
        level = _median if self._rule == "median" else _rung
        return PruningLevels(self._metric, tuple(level(*each) for each in sorted(self._scores.items())))


def _median(report: int, scores: list[float]) -> float:
    """The first report is too early to judge by."""
    middle = len(scores) // 2
    return (scores[middle] + scores[-1 - middle]) / 2 if report > 1 else 0.0


def _rung(report: int, scores: list[float]) -> float:
    """The score that puts a trial among those promoted, as in Optuna's SuccessiveHalvingPruner."""
    if report not in (REDUCTION**rung for rung in range(report)):
        return 0.0
    promoted = max((len(scores) + 1) // REDUCTION, 1)
    return scores[-promoted]
