"""Optuna's proposals, in an order that depends on the study and its seed and never on who finishes first."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.core.hashing import derive_seed
from orchestrator.core.records import Run
from orchestrator.core.space import Choice, Distribution
from orchestrator.core.study import Params
from orchestrator.runner.jobs import Bars

if TYPE_CHECKING:
    import optuna

RANDOM_TRIALS = 6  # results before TPE takes over
TRIALS_BEFORE_PRUNING = 3


def known_results(number: int, window: int) -> int:
    """How many trials, from the first, have been told when trial `number` is asked.

    The rest may still be running. Their share grows with the study, so a long search can fill a cluster.
    """
    return max(number + 1 - max(window, number // 3), 0)


def median_bars(finished: Sequence[Run], stage: str, objective: str) -> Bars | None:
    """Optuna's median rule, over known results only. The first report is too early to judge by."""
    metric = f"val/{objective}"
    curves = [run.curves.get(stage, []) for run in finished if run.state == "complete"]
    if len(curves) < TRIALS_BEFORE_PRUNING or len({len(curve) for curve in curves}) > 1:
        return None
    levels = [
        statistics.median(entry.get(metric, 0) for entry in report) for report in zip(*curves, strict=True)
    ]
    return Bars(metric, (0.0, *levels[1:]))


class Proposer:
    """An Optuna study in memory, rebuilt from the records only when a new trial is needed."""

    def __init__(self, space: dict[str, Distribution], objective: str, seed: int) -> None:
        self._space, self._objective, self._seed = space, objective, seed
        self._study: optuna.Study | None = None
        self._asked: list[optuna.Trial | None] = []
        self._told = 0

    def propose(self, earlier: Sequence[Params], known: Sequence[Run]) -> Params:
        """The settings that follow the `earlier` ones, of which the first have the results `known`."""
        import optuna
        from optuna.trial import TrialState

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = self._study = self._study or optuna.create_study(direction="maximize")
        distributions = {path: _distribution(values) for path, values in self._space.items()}
        for params in earlier[len(self._asked) :]:
            # The defaults may lie outside the space, where Optuna can learn nothing from them.
            inside = all(params[path] in values for path, values in self._space.items())
            if inside:
                study.enqueue_trial(params)
            self._asked.append(study.ask(distributions) if inside else None)
        for run in known[self._told :]:
            if (trial := self._asked[run.number]) is None:
                continue
            if run.state == "complete":
                study.tell(trial, run.metrics[self._objective])
            elif run.state == "pruned":
                trial.report(run.metrics[self._objective], step=max(map(len, run.curves.values())))
                study.tell(trial, state=TrialState.PRUNED)
            else:
                study.tell(trial, state=TrialState.FAIL)
        self._told = len(known)
        # A sampler for each trial, so that a resumed study proposes what an unbroken one would have.
        seed = derive_seed(self._seed, len(earlier))
        study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True
        )
        self._asked.append(trial := study.ask(distributions))
        return dict(trial.params)


def _distribution(values: Distribution) -> Any:
    from optuna import distributions

    if isinstance(values, Choice):
        return distributions.CategoricalDistribution(values.examples)
    if values.whole:
        return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)
