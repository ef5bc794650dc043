"""What a sweep still has to do, and what that will cost. Nothing here writes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from orchestrator.cluster.compute import Compute
from orchestrator.cluster.resources import Hardware, Resources
from orchestrator.core.artifacts import find_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.records import StudyFolder, winner
from orchestrator.core.space import to_text
from orchestrator.data.folds import Fold
from orchestrator.runner.jobs import PART_ROWS, ExtractJob, FeatureSet, JobKind, TrainJob
from orchestrator.runner.timing import Cost, time_extraction, time_stage
from orchestrator.search.resolved import ResolvedStudy, trains_on_images
from orchestrator.search.sampling import points_left
from orchestrator.search.trials import stored_trials
from orchestrator.training.stages import EndToEnd

# Jobs travel together where Tune's round trip, or on images the start of Ray Train, would show.
SHORT_JOB_SECONDS = {JobKind.FEATURES: 0.1, JobKind.IMAGES: 15.0}
SHORT_JOBS_A_PACK = {JobKind.FEATURES: 32, JobKind.IMAGES: 8}
JPEG_BYTES_A_PIXEL = 0.8  # of the short side squared; generous for photographs at the shards' quality


@dataclass
class PlanLine:
    """A round, the final seeds or the features, summed over the folds."""

    title: str
    cached: int = 0
    to_run: int = 0
    searches: dict[str, str] = field(default_factory=dict)
    round: str | None = None
    objective: str | None = None
    is_threshold: bool = False  # such a round trains nothing


@dataclass(frozen=True)
class Plan:
    study: str
    stages: dict[str, str]
    data: dict[str, object]
    folds: list[str]
    items: list[PlanLine]
    runs: int  # training trials and seeds, cached ones included
    threshold_trials: int
    hardware: Hardware
    resources: dict[JobKind, Resources]
    jobs: dict[str, int]  # to run, by stage
    job_seconds: dict[str, float]  # of wall-clock time with every slot busy, for the stages that were timed
    seconds: float
    memory: int
    disk: int
    image_jobs: int
    changes: list[str]

    @property
    def has_jobs(self) -> bool:
        return any(self.jobs.values())

    @property
    def is_timed(self) -> bool:
        return all(name in self.job_seconds for name, count in self.jobs.items() if count)


class _JobCount:
    """The jobs that a sweep of one study would run, without those whose keys are `counted` already."""

    def __init__(self, study: ResolvedStudy, counted: set[str]) -> None:
        self.study, self._counted = study, counted
        self.rounds = {
            round_.name: PlanLine(
                f"round {round_.name}",
                searches={path: to_text(values) for path, values in round_.space.items()},
                round=round_.name,
                objective=round_.objective,
                is_threshold=round_.is_threshold,
            )
            for round_ in study.rounds
        }
        self.finals = PlanLine("final seeds")
        self.features = PlanLine(f"features, in parts of {PART_ROWS} images")
        self.jobs: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()  # jobs whose weights are stored
        for fold in study.folds:
            self._count_fold(fold)
        self.jobs[ExtractJob.name] += self.features.to_run

    def _count_fold(self, fold: Fold) -> None:
        study, params = self.study, self.study.given(fold)
        settled = True  # whether the earlier rounds' winners, and so the keys of later jobs, are known
        for round_ in study.rounds:
            stored = list(stored_trials(study, fold, round_, params).values()) if settled else []
            first = round_.first_trials(study.settings(params))
            left = points_left(round_.space, first, (run.params for run in stored))
            missing = int(min(round_.budget - len(stored), left))
            self.rounds[round_.name].cached += len(stored)
            self.rounds[round_.name].to_run += missing
            if missing and not round_.is_threshold:
                job = study.trial_job(fold, round_, params)
                self._count(job, settled, round_.first if round_.space else len(job.chain), missing)
            settled = settled and (not missing or round_.is_threshold or not round_.space)
            if not missing:
                params |= winner(stored, round_.objective).params
        for seed in range(study.study.seeds):
            job = study.final_job(fold, params, seed)
            if settled and self._is_stored(job.key):
                self.finals.cached += 1
            else:
                self.finals.to_run += 1
                self._count(job, settled, len(job.chain), 1)

    def _count(self, job: TrainJob, settled: bool, varied_from: int, trials: int) -> None:
        """The stages from `varied_from` on run for each of the `trials`, and those before it once."""
        for index, each in enumerate(job.chain):
            times = trials
            if index < varied_from:
                is_done = each.key in self._counted or (settled and self._is_stored(each.key))
                times = 0 if is_done else 1
            self._counted.add(each.key)
            self.jobs[each.name] += times
            if job.keep_weights or index < len(job.chain) - 1:
                self.kept[each.name] += times
            if times and not each.stage.trains_on_images:
                self._count_features(each.features)

    def _count_features(self, features: FeatureSet) -> None:
        if features.weights and features.key not in self._counted:
            self._counted.add(features.key)
            cached = len([key for key in features.parts if self._is_stored(key)])
            self.features.cached += cached
            self.features.to_run += len(features.parts) - cached

    def _is_stored(self, key: str) -> bool:
        return find_artifact(self.study.store, key, repair=False) is not None

    def kind_of(self, name: str) -> JobKind:
        learner = self.study.learners.get(name)
        return JobKind.IMAGES if learner and learner.trains_on_images else JobKind.FEATURES


def make_plans(studies: Sequence[ResolvedStudy], compute: Compute, *, time_features: bool) -> list[Plan]:
    """For studies that run as one job. Work that they share is counted for the first that needs it."""
    options, hardware, counted = studies[0].options, compute.hardware(), set[str]()
    resources = {JobKind.FEATURES: hardware.for_features()}
    if with_images := [study for study in studies if trains_on_images(study.study.method)]:
        resources[JobKind.IMAGES] = _resources_for_images(with_images, hardware, options.workers)
    counts = [_JobCount(study, counted) for study in studies]
    timed = [(count, _time_jobs(count, compute, resources, time_features)) for count in counts]
    one_process = options.local or options.debug
    for kind, own in resources.items():
        seconds = [
            cost.seconds / own.workers
            for count, costs in timed
            for name, cost in costs.items()
            if count.kind_of(name) is kind
        ]
        are_short = seconds and all(0 < each < SHORT_JOB_SECONDS[kind] for each in seconds)
        if are_short and own.pack == 1 and not one_process:
            resources[kind] = replace(own, pack=SHORT_JOBS_A_PACK[kind])
    return [_plan(count, costs, hardware, resources, one_process) for count, costs in timed]


def _plan(
    count: _JobCount,
    costs: dict[str, Cost],
    hardware: Hardware,
    resources: dict[JobKind, Resources],
    one_process: bool,
) -> Plan:
    study, jobs = count.study, count.jobs
    job_seconds, memory = {}, 0
    for name, cost in costs.items():
        own = resources[count.kind_of(name)]
        at_once = 1 if one_process else min(own.slots, jobs[name])
        job_seconds[name] = cost.seconds / own.workers / at_once
        side_by_side = min(own.pack, jobs[name]) if count.kind_of(name) is JobKind.FEATURES else 1
        memory = max(memory, cost.memory * side_by_side)
    items = [*count.rounds.values(), count.finals]
    return Plan(
        study=study.name,
        stages={name: type(stage).__name__ for name, stage in study.study.method.stages.items()},
        data=study.data,
        folds=[fold.name for fold in study.folds],
        items=[count.features, *items] if count.features.cached + count.features.to_run else items,
        runs=sum(item.cached + item.to_run for item in items if not item.is_threshold),
        threshold_trials=sum(item.cached + item.to_run for item in items if item.is_threshold),
        hardware=hardware,
        resources=resources,
        jobs=dict(jobs),
        job_seconds=job_seconds,
        seconds=sum(seconds * jobs[name] for name, seconds in job_seconds.items()),
        memory=memory,
        disk=_disk(count, costs),
        image_jobs=sum(number for name, number in jobs.items() if count.kind_of(name) is JobKind.IMAGES),
        changes=_changes(study),
    )


def _disk(count: _JobCount, costs: dict[str, Cost]) -> int:
    images, frozen = count.study.keys.images, count.study.keys.frozen
    disk = sum(cost.disk * count.kept.get(name, 1) for name, cost in costs.items())
    disk += 4 * frozen.width * PART_ROWS * count.features.to_run
    if costs and not find_artifact(
        count.study.store, images.key if images else frozen.parts[0], repair=False
    ):
        each = images.backbone.sizing.side**2 * JPEG_BYTES_A_PIXEL if images else 4 * frozen.width
        disk += int(each * frozen.n_rows)
    return disk


def _resources_for_images(
    studies: Sequence[ResolvedStudy], hardware: Hardware, workers: int | None
) -> Resources:
    side_by_side = sum(len(study.folds) * min(study.study.seeds, 2) for study in studies)
    resources = hardware.for_images(workers, side_by_side)
    for name, stage in (learner for study in studies for learner in study.learners.items()):
        if isinstance(stage, EndToEnd) and stage.trains_on_images and stage.batch_size < resources.workers:
            raise UserError(f"{resources.workers} workers cannot share {name}.batch_size={stage.batch_size}.")
    return resources


def _time_jobs(
    count: _JobCount, compute: Compute, resources: dict[JobKind, Resources], time_features: bool
) -> dict[str, Cost]:
    study, fold, costs = count.study, count.study.folds[0], {}
    if count.features.to_run:
        assert study.backbone
        image = _timed(partial(time_extraction, study.backbone), compute, resources[JobKind.FEATURES])
        rows = study.keys.frozen.n_rows / len(study.keys.frozen.parts)
        costs[ExtractJob.name] = Cost(image.seconds * rows, image.memory, image.disk)
    chain = study.final_job(fold, {}, 0).chain
    for end, each in enumerate(chain, 1):
        if count.jobs[each.name] and (time_features or each.stage.trains_on_images):
            timing = partial(time_stage, chain[:end], fold.final, study.backbone)
            costs[each.name] = _timed(timing, compute, resources[count.kind_of(each.name)])
    return costs


def _timed(timing: Callable[[torch.device], Cost], compute: Compute, resources: Resources) -> Cost:
    try:
        return compute.call(timing, resources)
    except UserError:
        raise
    except Exception:  # made-up data may upset a stage; a real fault shows in its first job
        return Cost(0.0, 0, 0)


def _changes(study: ResolvedStudy) -> list[str]:
    """How a study that is new to the workspace differs from the latest one of its name."""
    versions = list(StudyFolder.all(study.store, study.name))
    if not versions or study.folder.version in {each.version for each in versions}:
        return []
    before, now = versions[-1].read("study")["definition"], study.definition
    # A stage that came or went is one change, not one for each of its fields.
    stages = [{key.split(".")[0] for key in each if "." in key} for each in (before, now)]
    lone = tuple(f"{name}." for name in stages[0] ^ stages[1])
    return [
        f"{key}: {before.get(key, 'absent')} -> {now.get(key, 'absent')}"
        for key in dict.fromkeys([*before, *now])
        if before.get(key) != now.get(key) and not key.startswith(lone)
    ]
