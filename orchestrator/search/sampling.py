"""Optuna's proposals, in an order that depends on the study and its seed and never on who finishes first."""

import copy
import heapq
import itertools
import math
import threading
import warnings
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence

import optuna
from optuna import samplers
from optuna.trial import FrozenTrial, TrialState

from orchestrator.core.hashing import derive_seed
from orchestrator.core.records import Run
from orchestrator.core.space import Distribution, contains, examples, size
from orchestrator.core.study import Params

Space = Mapping[str, Distribution]

RANDOM_TRIALS = 6  # results before a model of the scores takes over
# TPE and GP refit on every trial that they see, so an unbounded history would make a search quadratic.
BEST_SHOWN, KNOWN_SHOWN, PENDING_SHOWN = 25, 100, 50
TRIES_FOR_A_NEW_POINT = 4  # after which one is drawn at random


def known_results(number: int, window: int) -> int:
    """How many trials, from the first, have been told when trial `number` is asked.

    The latest max(window, number / 3) may still be running, so a long search can fill a cluster.
    """
    return max(number + 1 - max(window, number // 3), 0)


def point_of(params: Params) -> Hashable:
    """Equal for equal settings, in any order. 100 and 100.0 are one value, and so are 0.3 and 0.1 + 0.2."""

    def plain(value: object) -> Hashable:
        return float(f"{value:.14g}") if isinstance(value, int | float) else repr(value)

    return frozenset((path, plain(value)) for path, value in params.items())


def grid_of(space: Space) -> list[Params]:
    """Every combination of the listed values, once."""
    cells = (
        dict(zip(space, cell, strict=True)) for cell in itertools.product(*map(examples, space.values()))
    )
    return list({point_of(cell): cell for cell in cells}.values())


def is_inside(space: Space, params: Params) -> bool:
    return all(contains(values, params[path]) for path, values in space.items())


def points_left(space: Space, first: Sequence[Params], tried: Iterable[Params]) -> float:
    """How many trials the round could still have. Its `first` ones may lie outside the space."""
    done = {point_of(params): params for params in tried}
    outside = {point_of(params) for params in first if not is_inside(space, params)}
    inside = math.prod(map(size, space.values())) - sum(is_inside(space, each) for each in done.values())
    return inside + len(outside - done.keys())


class _Excerpt(optuna.storages.InMemoryStorage):
    """The storage of one study, of which a sampler sees only the trials `shown`, if there is such a list."""

    shown: Sequence[FrozenTrial] | None = None

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if self.shown is None or states == (TrialState.WAITING,):  # how `ask` finds what was enqueued
            return super().get_all_trials(study_id, deepcopy, states)
        return [trial for trial in self.shown if states is None or trial.state in states]


class Sampler:
    """An Optuna study in memory, which catches up with the records when a new trial is needed.

    A resumed search must propose what an unbroken one would have. So tpe, gp and random are made anew for
    each trial, with its own seed, and any other sampler is asked again for the trials that it once proposed.
    """

    def __init__(
        self,
        sampler: str | samplers.BaseSampler,
        space: Space,
        first: Sequence[Params],
        *,
        objective: str,
        window: int,
        seed: int,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._first, self._untried_first = dict(space), first, iter(first)
        self._objective, self._window, self._seed = objective, window, seed
        self._name = sampler if sampler in ("tpe", "gp", "random") else None
        self._storage = _Excerpt()
        self._study = optuna.create_study(storage=self._storage, direction="maximize")
        # A sampler that has nothing left calls this, which Optuna allows only inside its own loop.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            if sampler == "qmc":
                self._study.sampler = samplers.QMCSampler(scramble=True, seed=seed)
            elif not isinstance(sampler, str):
                self._study.sampler = copy.deepcopy(sampler, _new_locks(sampler, {}))
        self._asked: list[optuna.Trial | None] = []  # by the number of our trial
        self._tried: dict[Hashable, Params] = {}
        self._told = 0
        self._best: list[tuple[float, int]] = []  # scores and numbers

    def propose(self, earlier: Sequence[Params], known: Sequence[Run]) -> Params | None:
        """The settings that follow the `earlier` ones, of which the first have the results `known`.

        No point is proposed twice, so there may be none left.
        """
        given = {point_of(params) for params in self._first}
        for number in range(len(self._asked), len(earlier)):
            params, trial = earlier[number], None
            if self._name is None and point_of(params) not in given:
                trial = self._ask(known[: known_results(number, self._window)])
            self._add(params, trial)
        for params in self._untried_first:
            if point_of(params) not in self._tried:
                self._add(params, None)
                return params
        if not self._has_room():
            return None
        trial = self._ask(known)
        new = dict(trial.params) if trial else self._draw()
        if new is not None:
            self._add(new, trial)
        return new

    def _has_room(self) -> bool:
        points = math.prod(map(size, self._space.values()))
        return len(self._tried) < points or points_left(self._space, [], self._tried.values()) > 0

    def _add(self, params: Params, trial: optuna.Trial | None) -> None:
        """Make these the next trial's settings. `trial` is what the sampler proposed for it, if anything."""
        if trial and trial.params != params:
            self._study.tell(trial, state=TrialState.FAIL)
            trial = None
        # The defaults may lie outside the space, where Optuna can learn nothing from them.
        if trial is None and is_inside(self._space, params):
            self._study.enqueue_trial(params)
            trial = self._study.ask(self._space)
        self._asked.append(trial)
        self._tried[point_of(params)] = params

    def _ask(self, known: Sequence[Run]) -> optuna.Trial | None:
        """The sampler's next point that has not been tried, if it soon names one."""
        number = len(self._asked)
        for run in known[self._told :]:
            self._tell(run)
        self._told = len(known)
        if self._name:
            self._storage.shown = self._excerpt(number)
        for seed in itertools.islice(self._seeds(number), TRIES_FOR_A_NEW_POINT):
            if self._name:
                self._study.sampler = _seeded(self._name, seed)
            trial = self._study.ask(self._space)
            if point_of(trial.params) not in self._tried:
                return trial
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _draw(self) -> Params | None:
        """An untried point at random. A sampler that lists its points has simply come to their end."""
        if isinstance(self._study.sampler, samplers.GridSampler | samplers.BruteForceSampler):
            return None
        random = samplers.RandomSampler(derive_seed(self._seed, len(self._asked), "untried"))
        study = optuna.create_study(sampler=random)
        draws = (study.ask(self._space).params for _ in itertools.count())
        return next(params for params in draws if point_of(params) not in self._tried)

    def _seeds(self, number: int) -> Iterator[int]:
        yield derive_seed(self._seed, number)
        yield from (derive_seed(self._seed, number, retry) for retry in itertools.count(1))

    def _excerpt(self, number: int) -> list[FrozenTrial]:
        shown = {
            *(best for _, best in self._best),
            *range(self._told)[-KNOWN_SHOWN:],
            *range(self._told, number)[-PENDING_SHOWN:],
        }
        trials = filter(None, (self._asked[each] for each in sorted(shown)))
        # With one study in a storage, a trial's id is its number.
        return [self._storage.get_trial(trial.number) for trial in trials]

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


def _new_locks(value: object, memo: dict[int, object], depth: int = 4) -> dict[int, object]:
    """A memo for `deepcopy`, which cannot copy the locks that some samplers and their parts hold."""
    if isinstance(value, type(threading.Lock())):
        memo[id(value)] = threading.Lock()
    for part in getattr(value, "__dict__", {}).values() if depth else ():
        _new_locks(part, memo, depth - 1)
    return memo


def _seeded(name: str, seed: int) -> samplers.BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if name == "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
        if name == "gp":
            return samplers.GPSampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        return samplers.RandomSampler(seed)
