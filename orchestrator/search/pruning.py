"""Optuna's median rule, over known results only, as levels that travel with a job."""

import bisect

from orchestrator.core.records import Run
from orchestrator.runner.jobs import PruningLevels

TRIALS_BEFORE_PRUNING = 3


class Medians:
    """Of one stage's validation score at each report, over the complete trials added so far."""

    def __init__(self, stage: str, objective: str) -> None:
        self._stage, self._metric = stage, f"val/{objective}"
        self._trials = 0
        self._lengths: set[int] = set()
        self._scores: dict[int, list[float]] = {}  # sorted, by report

    def add(self, run: Run) -> None:
        if run.state != "complete":
            return
        curve = run.curves.get(self._stage, [])
        self._trials += 1
        self._lengths.add(len(curve))
        for report, entry in enumerate(curve):
            bisect.insort(self._scores.setdefault(report, []), entry.get(self._metric, 0))

    def pruning(self) -> PruningLevels | None:
        """The first report is too early to judge by, and curves of different lengths cannot be compared."""
        if self._trials < TRIALS_BEFORE_PRUNING or len(self._lengths) > 1:
            return None
        middle = self._trials // 2
        levels = [(scores[middle] + scores[~middle]) / 2 for scores in self._scores.values()]
        return PruningLevels(self._metric, (0.0, *levels[1:]))
