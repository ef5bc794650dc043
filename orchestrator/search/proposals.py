"""Optuna's proposals, in an order that depends on the study and its seed and never on who finishes first."""

import heapq
from collections.abc import Container, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from orchestrator.core.hashing import derive_seed
from orchestrator.core.records import Run
from orchestrator.core.space import Choice, Distribution
from orchestrator.core.study import Params

RANDOM_TRIALS = 6  # results before TPE takes over
# TPE refits on every trial that it sees, so an unbounded history would make a search quadratic.
BEST_SHOWN, KNOWN_SHOWN, PENDING_SHOWN = 25, 100, 50


def known_results(number: int, window: int) -> int:
    """How many trials, from the first, have been told when trial `number` is asked.

    The rest may still be running. Their share grows with the study, so a long search can fill a cluster.
    """
    return max(number + 1 - max(window, number // 3), 0)


class _Excerpt(optuna.storages.InMemoryStorage):
    """The storage of one study, of which a sampler sees only the trials `shown`."""

    shown: Sequence[FrozenTrial] = ()

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if states == (TrialState.WAITING,):  # how `ask` finds what was enqueued
            return super().get_all_trials(study_id, deepcopy, states)
        return [trial for trial in self.shown if states is None or trial.state in states]


class Proposer:
    """An Optuna study in memory, which catches up with the records when a new trial is needed."""

    def __init__(self, space: dict[str, Distribution], objective: str, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._objective, self._seed = space, objective, seed
        self._distributions = {path: _distribution(values) for path, values in space.items()}
        self._storage = _Excerpt()
        self._study = optuna.create_study(storage=self._storage, direction="maximize")
        self._asked: list[optuna.Trial | None] = []
        self._told = 0
        self._best: list[tuple[float, int]] = []  # scores and numbers

    def propose(self, earlier: Sequence[Params], known: Sequence[Run]) -> Params:
        """The settings that follow the `earlier` ones, of which the first have the results `known`."""
        study, number = self._study, len(earlier)
        for params in earlier[len(self._asked) :]:
            # The defaults may lie outside the space, where Optuna can learn nothing from them.
            inside = all(params[path] in values for path, values in self._space.items())
            if inside:
                study.enqueue_trial(params)
            self._asked.append(study.ask(self._distributions) if inside else None)
        for run in known[self._told :]:
            self._tell(run)
        self._told = len(known)
        shown = {
            *(best for _, best in self._best),
            *range(len(known))[-KNOWN_SHOWN:],
            *range(len(known), number)[-PENDING_SHOWN:],
        }
        trials = filter(None, (self._asked[each] for each in sorted(shown)))
        # With one study in a storage, a trial's id is its number.
        self._storage.shown = [self._storage.get_trial(trial.number) for trial in trials]
        # A sampler for each trial, so that a resumed study proposes what an unbroken one would have.
        study.sampler = optuna.samplers.TPESampler(
            seed=derive_seed(self._seed, number), n_startup_trials=RANDOM_TRIALS, constant_liar=True
        )
        self._asked.append(trial := study.ask(self._distributions))
        return dict(trial.params)

    def _tell(self, run: Run) -> None:
        if (trial := self._asked[run.number]) is None:
            return
        if run.state == "complete":
            self._study.tell(trial, score := run.metrics[self._objective])
            self._best = heapq.nlargest(BEST_SHOWN, [*self._best, (score, run.number)])
        elif run.state == "pruned":
            trial.report(run.metrics[self._objective], step=max(map(len, run.curves.values())))
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, state=TrialState.FAIL)


def _distribution(values: Distribution) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(values.examples)
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
