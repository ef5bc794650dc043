"""A study made concrete: checked, on its data, with its folds, rounds and keys."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from orchestrator.core.code.modules import class_name
from orchestrator.core.code.revisions import OnCodeChange, Revisions
from orchestrator.core.errors import Inapplicable, UserError
from orchestrator.core.hashing import digest
from orchestrator.core.records import StudyFolder, round_series
from orchestrator.core.space import Distribution, Range
from orchestrator.core.stage import Threshold
from orchestrator.core.store import Store
from orchestrator.core.study import Method, Params, Round, Study
from orchestrator.data.dataset import Dataset
from orchestrator.data.folds import Fold, Split
from orchestrator.runner.jobs import TrainJob
from orchestrator.runner.keys import Keys
from orchestrator.training.stages import Extractor, Learner

FEATURE_WINDOW, IMAGE_WINDOW = 8, 2


@dataclass(frozen=True)
class ResolvedRound:
    """A round with its place in the chain. It reruns the stages `first` to `last`, counted over learners."""

    name: str
    space: dict[str, Distribution]
    first: int
    last: int
    budget: int
    window: int
    prune: bool
    is_threshold: bool = False
    starts: tuple[Params, ...] = ()

    def series(self, earlier: Params) -> str:
        return round_series(self.name, earlier)


def trains_on_images(method: Method) -> bool:
    return any(stage.trains_on_images for stage in method.stages.values())


def backbone_of(method: Method) -> tuple[str, Extractor]:
    """The first stage, once the chain has been found to have the one allowed shape."""
    stages = list(method.stages.values())
    learners = stages[1 : -1 if stages and isinstance(stages[-1], Threshold) else None]
    if (
        not learners
        or not isinstance(stages[0], Extractor)
        or not all(isinstance(s, Learner) for s in learners)
    ):
        raise UserError(
            f"{method.name} must be a backbone, then stages that learn, then at most one threshold."
        )
    if isinstance(learners[-1], Learner) and not learners[-1].scores:
        raise UserError(f"The last stage of {method.name} that learns must give scores.")
    if dotted := [name for name in method.stages if "." in name]:
        raise UserError(f"A stage's name cannot hold a dot: {dotted[0]}")
    return next(iter(method.stages)), stages[0]


@dataclass(frozen=True)
class ResolvedStudy:
    name: str
    study: Study
    dataset: Dataset
    folds: list[Fold]
    store: Store
    shipped: bool  # whether the data set's own features are used
    input_fingerprint: str  # of those features, or else of the images
    on_code_change: OnCodeChange = "stop"
    share_backbone: bool = False
    preset: str | None = None
    source: str = ""  # what --study was
    frozen: bool = False
    chosen: Mapping[str, Params] | None = None  # by fold, for a replay, which searches nothing
    without_preset: Study | None = None  # where there is a preset, the study as it would otherwise be
    location: str | None = None  # the absolute path of --data; it only labels data sets of one name
    objective_overridden: bool | None = None  # whether --objective replaced the study's own, if that is known

    def __post_init__(self) -> None:
        stages, n_domains = self.study.method.stages, max(len(self.dataset.domains) - 1, 1)
        for name, stage in self.learners.items():
            try:
                stage.check({key: stages[key] for key in list(stages)[: list(stages).index(name)]}, n_domains)
            except UserError as error:
                raise Inapplicable(f"{self.name} cannot run: {error}") from None
        if self.objective == "H" and not self._validates_seen:
            raise UserError(
                "H cannot be maximised: no seen class has two training samples. Add --objective ZSL."
            )
        self.rounds  # noqa: B018 - a wrong search space is refused before any work

    @cached_property
    def learners(self) -> dict[str, Learner]:
        return {name: stage for name, stage in self.study.method.stages.items() if isinstance(stage, Learner)}

    @cached_property
    def backbone(self) -> Extractor | None:
        return None if self.shipped else backbone_of(self.study.method)[1]

    @cached_property
    def threshold(self) -> tuple[str, Threshold] | None:
        """The threshold's "stage.field", and its stage."""
        name, stage = list(self.study.method.stages.items())[-1]
        return (f"{name}.{stage.field}", stage) if isinstance(stage, Threshold) else None

    @property
    def objective(self) -> str:
        return self.study.objective or ("ZSL" if len(self.dataset.domains) > 1 else "H")

    @cached_property
    def _validates_seen(self) -> bool:
        return all((fold.search.eval_labels < fold.search.n_seen).any() for fold in self.folds)

    @cached_property
    def keys(self) -> Keys:
        stages = [*self.learners.items(), *([backbone_of(self.study.method)] if self.backbone else [])]
        revisions = Revisions(self.store, stages, self.on_code_change)
        return Keys(self.dataset, self.backbone, self.input_fingerprint, revisions)

    @cached_property
    def shared_by_seeds(self) -> list[str]:
        names = list(self.learners)
        last = max((i for i, name in enumerate(names) if self.learners[name].trains_on_images), default=-1)
        if self.share_backbone and last == len(names) - 1:
            raise UserError(
                "With --share-backbone the seeds would be identical: no stage follows the backbone's."
            )
        return names[: last + 1] if self.share_backbone else []

    @cached_property
    def rounds(self) -> list[ResolvedRound]:
        """The study's rounds, then whatever is needed to validate the whole chain and its threshold."""
        if self.chosen is not None:
            return []
        names, threshold = list(self.learners), self.threshold
        steps = [self._step(round_) for round_ in self.study.rounds if round_.space]
        if len({step.name for step in steps}) < len(steps):
            raise UserError(f"Two rounds of {self.name} have the same name.")
        if any(step.is_threshold for step in steps[:-1]):
            raise UserError("The round that searches the threshold must come last.")
        last = [steps.pop()] if steps and steps[-1].is_threshold else []
        if not steps or steps[-1].last < len(names) - 1:
            name = "defaults" if names[-1] in {step.name for step in steps} else names[-1]
            steps.append(
                ResolvedRound(name, {}, len(names) - 1, len(names) - 1, budget=1, window=1, prune=False)
            )
        if threshold and not last and threshold[0] not in self.study.fixed:
            # Its range is that of the stored scores, which is known only then.
            unbounded = Round(threshold[0].split(".")[0], {threshold[0]: Range(-float("inf"), float("inf"))})
            last = [self._threshold_step(unbounded)]
        return steps + last if self._validates_seen else steps

    def _threshold_step(self, round_: Round) -> ResolvedRound:
        end = len(self.learners) - 1
        budget = max(self.study.trials, 2)  # the default, and the exact optimum
        return ResolvedRound(
            round_.name, dict(round_.space), end + 1, end, budget, 1, prune=False, is_threshold=True
        )

    def _step(self, round_: Round) -> ResolvedRound:
        names, stages = list(self.learners), list(self.learners.values())
        for path, values in round_.space.items():
            for value in values.examples:
                self.study.method.with_params({path: value})
        searched = {path.split(".")[0] for path in round_.space}
        if self.threshold and list(round_.space) == [self.threshold[0]]:
            if not isinstance(round_.space[self.threshold[0]], Range):
                raise UserError(f"{self.threshold[0]} is found exactly, so give it a range and not a choice.")
            return self._threshold_step(round_)
        if strays := sorted(searched - set(names)):
            raise UserError(
                f"Round {round_.name} cannot search {strays[0]}: a threshold has a round of its own, "
                "and a backbone is fixed for a study."
            )
        places = [names.index(name) for name in searched]
        first, last = min(places), next(i for i in range(max(places), len(stages)) if stages[i].scores)
        on_images = any(stage.trains_on_images for stage in stages[first : last + 1])
        budget = max(self.study.image_trials if on_images else self.study.trials, 1)
        window = round_.window or (IMAGE_WINDOW if on_images else FEATURE_WINDOW)
        resolve = self.study.method.resolve
        starts = [
            {resolve(path): start[path] for path in start if resolve(path) in round_.space}
            for start in round_.starts
        ]
        space = dict(round_.space)
        return ResolvedRound(
            round_.name, space, first, last, budget, window, round_.prune, starts=tuple(filter(None, starts))
        )

    @cached_property
    def shrunk(self) -> bool:
        """Whether the preset changed a setting, a search or a budget that is in force."""
        if self.without_preset is None:
            return False
        full = replace(self, study=self.without_preset, without_preset=None)
        ours, theirs = ((each.settings({}), each.rounds, each.study.seeds) for each in (self, full))
        return ours != theirs

    def given(self, fold: Fold) -> Params:
        """The settings that the fold starts from."""
        return dict(self.chosen[fold.name]) if self.chosen else {}

    def trial_job(self, fold: Fold, step: ResolvedRound, params: Params) -> TrainJob:
        """Most trials lose, so those on features keep their predictions but not their weights."""
        job = self._job(fold.search, params, self.study.seed, [], validate=True)
        job = replace(job, chain=job.chain[: step.last + 1])
        return replace(
            job, keep_weights=job.on_images or (step.budget == 1 and step.last < len(self.learners) - 1)
        )

    def final_job(self, fold: Fold, params: Params, seed: int) -> TrainJob:
        return self._job(fold.final, params, seed, self.shared_by_seeds, validate=False)

    def _job(self, split: Split, params: Params, seed: int, shared: list[str], *, validate: bool) -> TrainJob:
        chain = self.keys.chain(self.study.method.with_params(params), split, seed, shared)
        return TrainJob(chain, self.keys.split_key(split), self.keys.images, validate)

    def settings(self, params: Params) -> Params:
        """Every field in force. A backbone whose place the data set's features took has none."""
        method = self.study.method.with_params(params)
        unused = f"{backbone_of(method)[0]}." if self.shipped else ()
        return {path: value for path, value in method.settings().items() if not path.startswith(unused)}

    @cached_property
    def data(self) -> dict[str, Any]:
        features = self.dataset.features if self.shipped else None
        source = features.source if features else self.backbone and self.backbone.describe()
        return {
            "name": self.dataset.name,
            "layout": self.dataset.layout,
            "fingerprint": digest(self.dataset.fingerprint, self.input_fingerprint),
            "features": f"{source}, fine-tuned" if trains_on_images(self.study.method) else source,
            "official_features": bool(features and features.official),
        }

    @cached_property
    def definition(self) -> dict[str, Any]:
        """All that makes two runs the same study. Budgets, folds and hardware are not part of it."""
        entries = {"data": self.data["fingerprint"], "objective": self.objective, "seed": self.study.seed}
        entries["preset"] = self.preset
        for fold, params in (self.chosen or {}).items():
            entries |= {f"{path} in fold {fold}": value for path, value in params.items()}
        for name, stage in self.study.method.stages.items():
            if stage is self.backbone or isinstance(stage, Learner):
                entries[f"code of {name}"] = f"{class_name(type(stage))} {self.keys.revisions[stage]}"
            if not (self.shipped and isinstance(stage, Extractor)):
                entries |= {f"{name}.{key}": value for key, value in stage.identity().items()}
        for place, step in enumerate(self.rounds, 1):
            entries[f"round {step.name}"] = f"number {place}, window {step.window}, pruning {step.prune}"
            entries |= {f"trial {n} of round {step.name}": start for n, start in enumerate(step.starts, 1)}
            entries |= {f"{path} in round {step.name}": repr(values) for path, values in step.space.items()}
        return entries

    @cached_property
    def folder(self) -> StudyFolder:
        return StudyFolder(self.store, self.name, digest(self.definition)[:10])
