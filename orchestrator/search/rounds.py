"""A study's rounds, checked against its method and given their budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler

from orchestrator.core.errors import UserError
from orchestrator.core.options import Options
from orchestrator.core.space import ANY_VALUE, Distribution, examples, size
from orchestrator.core.stage import Threshold
from orchestrator.core.study import Params, Round, Study
from orchestrator.search.sampling import grid_of
from orchestrator.training.stages import Learner

FEATURE_WINDOW, IMAGE_WINDOW = 8, 2
MAX_CELLS = 100_000


@dataclass(frozen=True)
class ResolvedRound:
    """A round with its place in the chain. It reruns the stages `first` to `last`, counted over learners."""

    name: str
    space: Mapping[str, Distribution]
    first: int
    last: int
    objective: str
    budget: int = 1
    window: int = 1
    sampler: str | BaseSampler = "tpe"
    pruner: str = "none"
    starts: tuple[Params, ...] = ()
    is_threshold: bool = False

    def first_trials(self, settings: Params) -> list[Params]:
        """The trials that no sampler proposes: a grid's cells, or else the defaults and the `starts`."""
        if self.sampler == "grid":
            return grid_of(self.space)
        defaults = {path: settings[path] for path in self.space}
        return [defaults, *(defaults | start for start in self.starts)]


def threshold_of(study: Study) -> tuple[str, Threshold] | None:
    """The threshold's "stage.field", and its stage."""
    name, stage = list(study.method.stages.items())[-1]
    return (f"{name}.{stage.field}", stage) if isinstance(stage, Threshold) else None


def learners_of(study: Study) -> dict[str, Learner]:
    return {name: stage for name, stage in study.method.stages.items() if isinstance(stage, Learner)}


def resolve_rounds(study: Study, options: Options, objective: str) -> list[ResolvedRound]:
    """The study's rounds, then whatever is needed to validate the whole chain and its threshold."""
    names, threshold = list(learners_of(study)), threshold_of(study)
    written = [round_ for round_ in study.rounds if round_.space]
    if len({round_.name for round_ in written}) < len(written):
        raise UserError(f"Two rounds of {study.method.name} have the same name.")
    for path, values in (item for round_ in written for item in round_.space.items()):
        for value in examples(values):
            study.method.with_params({path: value})
    last = None
    if threshold and any(list(round_.space) == [threshold[0]] for round_ in written[:-1]):
        raise UserError("The round that searches the threshold must come last.")
    if threshold and written and list(written[-1].space) == [threshold[0]]:
        last = written.pop()
    elif threshold and threshold[0] not in study.fixed:
        last = Round(threshold[0].split(".")[0], {threshold[0]: ANY_VALUE})

    rounds = [
        each for round_ in written if (each := _training_round(round_, study, options, objective)).space
    ]
    end = len(names) - 1
    if not rounds or rounds[-1].last < end:
        name = "defaults" if names[-1] in {round_.name for round_ in rounds} else names[-1]
        rounds.append(ResolvedRound(name, {}, end, end, objective))
    return [*rounds, _threshold_round(last, study, end)] if last else rounds


def _threshold_round(round_: Round, study: Study, end: int) -> ResolvedRound:
    ((path, values),) = round_.space.items()
    if not isinstance(values, FloatDistribution) or values.step:
        raise UserError(f"{path} is found exactly, so give it a range such as 0:1, and not a list of values.")
    budget = max(study.trials, 2)  # the default, and the exact optimum
    return ResolvedRound(round_.name, round_.space, end + 1, end, "H", budget, is_threshold=True)


def _training_round(round_: Round, study: Study, options: Options, objective: str) -> ResolvedRound:
    learners = learners_of(study)
    names, stages, space = list(learners), list(learners.values()), dict(round_.space)
    if strays := sorted({path.split(".")[0] for path in space} - set(names)):
        raise UserError(
            f"Round {round_.name} cannot search {strays[0]}: a threshold has a round of its own, "
            "and a backbone is fixed for a study."
        )
    if study.sampler == "grid":
        for path in space.keys() & map(study.method.resolve, options.search):
            if not isinstance(space[path], CategoricalDistribution):
                raise UserError(f"A grid needs the values of {path} listed, as in 1,2,4, and not a range.")
        space = {
            path: values for path, values in space.items() if isinstance(values, CategoricalDistribution)
        }
    places = [names.index(path.split(".")[0]) for path in space or round_.space]
    first, last = min(places), next(i for i in range(max(places), len(stages)) if stages[i].scores)
    on_images = any(stage.trains_on_images for stage in stages[first : last + 1])
    budget, asked = (
        (study.image_trials, options.image_trials) if on_images else (study.trials, options.trials)
    )
    resolve = study.method.resolve
    starts = [
        {resolve(path): each[path] for path in each if resolve(path) in space} for each in round_.starts
    ]
    resolved = ResolvedRound(
        round_.name,
        space,
        first,
        last,
        objective,
        budget=max(budget, 1),
        window=round_.window or (IMAGE_WINDOW if on_images else FEATURE_WINDOW),
        sampler=study.sampler,
        pruner=study.pruner if round_.prune else "none",
        starts=tuple(filter(None, starts)),
    )
    if study.sampler == "grid":
        return _as_grid(resolved, asked)
    if budget < 2 and asked is None and (wanted := space.keys() & map(resolve, options.search)):
        flag = "--image-trials" if on_images else "--trials"
        raise UserError(f"This study has no trials to search {min(wanted)} with. Add {flag} N.")
    return resolved


def _as_grid(round_: ResolvedRound, asked: int | None) -> ResolvedRound:
    """A grid has a trial for each cell, whatever the study's own budget, unless fewer were `asked` for."""
    cells = int(prod(map(size, round_.space.values())))
    if cells > MAX_CELLS:
        raise UserError(
            f"The grid of round {round_.name} has {cells:,} cells, and the limit is {MAX_CELLS:,}."
        )
    if asked == 0:
        return replace(round_, space={})
    return replace(round_, budget=min(cells, asked or cells), starts=())
