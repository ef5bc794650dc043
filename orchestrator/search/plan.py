"""What a sweep still has to do, and what that will cost. Nothing here writes."""

import math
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
from orchestrator.data.folds import Fold
from orchestrator.runner.jobs import PART_ROWS, ExtractJob, TrainJob
from orchestrator.runner.timing import Cost, time_extraction, time_stage
from orchestrator.search.folds import objective_of, stored_trials
from orchestrator.search.resolved import ResolvedStudy, trains_on_images
from orchestrator.training.stages import EndToEnd

# Jobs travel together where Tune's round trip, or on images the start of Ray Train, would show.
SHORT_JOB_SECONDS, SHORT_JOBS_A_PACK = {False: 0.1, True: 15.0}, {False: 32, True: 8}
JPEG_BYTES_A_PIXEL = 0.8  # of the short side squared; generous for photographs at the shards' quality


@dataclass
class Item:
    """One line of a plan, summed over the folds."""

    title: str
    cached: int = 0
    to_run: int = 0
    searches: dict[str, str] = field(default_factory=dict)
    is_threshold: bool = False  # such a round trains nothing


@dataclass(frozen=True)
class Plan:
    study: str
    stages: dict[str, str]
    data: dict[str, object]
    folds: list[str]
    items: list[Item]
    runs: int  # training trials and seeds, cached ones included
    threshold_trials: int
    hardware: Hardware
    resources_by_kind: dict[bool, Resources]  # by whether jobs train on images
    jobs: dict[str, int]  # to run, by stage
    job_seconds: dict[str, float]  # of wall-clock time, by stage, with every slot busy
    lone_seconds: dict[bool, list[float]]  # that each stage's job takes, by whether it trains on images
    seconds: float
    memory: int
    disk: int
    image_jobs: int
    changes: list[str]


class _Work:
    """Counts the jobs that a sweep would run."""

    def __init__(self, design: ResolvedStudy, counted: set[str]) -> None:
        self.design = design
        self.rounds = {
            step.name: Item(
                f"round {step.name}",
                searches={path: _show(values) for path, values in step.space.items()},
                is_threshold=step.is_threshold,
            )
            for step in design.rounds
        }
        self.finals, self.features = Item("final seeds"), Item(f"features, in parts of {PART_ROWS} images")
        self.jobs: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()  # jobs whose weights are stored
        self._counted = counted
        for fold in design.folds:
            self._count_fold(fold)

    def _count_fold(self, fold: Fold) -> None:
        design, settled = self.design, True
        params = design.given(fold)
        for step in design.rounds:
            stored = stored_trials(design, fold, step, params) if settled else {}
            missing = step.budget - len(stored)
            self.rounds[step.name].cached += len(stored)
            self.rounds[step.name].to_run += missing
            if missing and not step.is_threshold:
                job = design.trial_job(fold, step, params)
                self._count(job, settled, step.first if step.space else len(job.chain), missing)
            settled = settled and (not missing or step.is_threshold or not step.space)
            if not missing:
                params |= winner(list(stored.values()), objective_of(design, step)).params
        for seed in range(design.study.seeds):
            job = design.final_job(fold, params, seed)
            if settled and find_artifact(design.store, job.key, repair=False):
                self.finals.cached += 1
            else:
                self.finals.to_run += 1
                self._count(job, settled, len(job.chain), 1)

    def _count(self, job: TrainJob, settled: bool, varied_from: int, trials: int) -> None:
        """Links before `varied_from` run once. Their keys are real only if the chain is `settled`."""
        for index, resolved in enumerate(job.chain):
            times = trials
            if index < varied_from:
                stored = settled and find_artifact(self.design.store, resolved.key, repair=False)
                times = 0 if stored or resolved.key in self._counted else 1
            self._counted.add(resolved.key)
            self.jobs[resolved.name] += times
            self.kept[resolved.name] += times * (job.keep_weights or index < len(job.chain) - 1)
            features = resolved.features
            if (
                times
                and features.weights
                and not resolved.stage.trains_on_images
                and features.key not in self._counted
            ):
                self._counted.add(features.key)
                cached = sum(
                    bool(find_artifact(self.design.store, key, repair=False)) for key in features.parts
                )
                self.features.cached += cached
                self.features.to_run += len(features.parts) - cached


def _show(values: object) -> str:
    return "the range of the scores" if math.isinf(getattr(values, "low", 0)) else str(values)


def make_plans(
    designs: Sequence[ResolvedStudy], compute: Compute, workers: int | None, *, one_process: bool
) -> list[Plan]:
    """For studies that run as one job. Work that they share is counted for the first that needs it."""
    hardware, counted = compute.hardware(), set[str]()
    resources_by_kind = {False: hardware.for_features()}
    if with_images := [design for design in designs if trains_on_images(design.study.method)]:
        resources_by_kind[True] = _image_share(with_images, hardware, workers)
    plans = [
        _plan(_Work(design, counted), compute, hardware, resources_by_kind, one_process) for design in designs
    ]
    for on_images, resources in resources_by_kind.items():
        seconds = [each for plan in plans for each in plan.lone_seconds[on_images]]
        short = seconds and all(0 < each < SHORT_JOB_SECONDS[on_images] for each in seconds)
        if short and resources.pack == 1 and not one_process:
            resources_by_kind[on_images] = replace(resources, pack=SHORT_JOBS_A_PACK[on_images])
    return plans


def _plan(
    work: _Work,
    compute: Compute,
    hardware: Hardware,
    resources_by_kind: dict[bool, Resources],
    one_process: bool,
) -> Plan:
    design = work.design
    costs = _time_jobs(design, work, compute, resources_by_kind)
    jobs = {**work.jobs, ExtractJob.name: work.features.to_run}
    job_seconds, memory = {}, 0
    lone_seconds: dict[bool, list[float]] = {False: [], True: []}
    for name, cost in costs.items():
        resources = resources_by_kind[
            on_images := name in design.learners and design.learners[name].trains_on_images
        ]
        lone_seconds[on_images].append(cost.seconds / resources.workers)
        at_once = 1 if one_process else min(resources.slots, jobs[name])
        job_seconds[name] = cost.seconds / resources.workers / at_once
        memory = max(memory, cost.memory * min(resources.pack, jobs[name]))

    image_jobs = sum(work.jobs[name] for name, stage in design.learners.items() if stage.trains_on_images)
    disk = sum(cost.disk * work.kept.get(name, 1) for name, cost in costs.items())
    disk += 4 * design.keys.frozen.width * PART_ROWS * work.features.to_run
    images, frozen = design.keys.images, design.keys.frozen
    if costs and not find_artifact(design.store, images.key if images else frozen.parts[0], repair=False):
        each = images.backbone.sizing.side**2 * JPEG_BYTES_A_PIXEL if images else 4 * frozen.width
        disk += int(each * frozen.n_rows)
    items = [*work.rounds.values(), work.finals]
    return Plan(
        study=design.name,
        stages={name: type(stage).__name__ for name, stage in design.study.method.stages.items()},
        data=design.data,
        folds=[fold.name for fold in design.folds],
        items=[work.features, *items] if work.features.cached + work.features.to_run else items,
        runs=sum(item.cached + item.to_run for item in items if not item.is_threshold),
        threshold_trials=sum(item.cached + item.to_run for item in items if item.is_threshold),
        hardware=hardware,
        resources_by_kind=resources_by_kind,
        jobs=jobs,
        job_seconds=job_seconds,
        lone_seconds=lone_seconds,
        seconds=sum(seconds * jobs[name] for name, seconds in job_seconds.items()),
        memory=memory,
        disk=disk,
        image_jobs=image_jobs,
        changes=_changes(design),
    )


def _image_share(designs: Sequence[ResolvedStudy], hardware: Hardware, workers: int | None) -> Resources:
    resources = hardware.for_images(
        workers, sum(len(each.folds) * min(each.study.seeds, 2) for each in designs)
    )
    for name, stage in (learner for design in designs for learner in design.learners.items()):
        if isinstance(stage, EndToEnd) and stage.trains_on_images and stage.batch_size < resources.workers:
            raise UserError(f"{resources.workers} workers cannot share {name}.batch_size={stage.batch_size}.")
    return resources


def _time_jobs(
    design: ResolvedStudy, work: _Work, compute: Compute, resources_by_kind: dict[bool, Resources]
) -> dict[str, Cost]:
    fold, costs = design.folds[0], {}
    if work.features.to_run:
        assert design.backbone
        image = _timed(partial(time_extraction, design.backbone), compute, resources_by_kind[False])
        rows = design.keys.frozen.n_rows / len(design.keys.frozen.parts)
        costs[ExtractJob.name] = Cost(image.seconds * rows, image.memory, image.disk)
    chain = design.final_job(fold, {}, 0).chain
    for end, resolved in enumerate(chain, 1):
        if work.jobs[resolved.name]:
            timing = partial(time_stage, chain[:end], fold.final, design.backbone)
            costs[resolved.name] = _timed(timing, compute, resources_by_kind[resolved.stage.trains_on_images])
    return costs


def _timed(timing: Callable[[torch.device], Cost], compute: Compute, resources: Resources) -> Cost:
    try:
        return compute.call(timing, resources)
    except UserError:
        raise
    except Exception:  # made-up data may upset a stage; a real fault shows in its first job
        return Cost(0.0, 0, 0)


def _changes(design: ResolvedStudy) -> list[str]:
    """How a study that is new to the workspace differs from the latest one of its name."""
    versions = list(StudyFolder.all(design.store, design.name))
    if not versions or design.folder.version in {each.version for each in versions}:
        return []
    before, now = versions[-1].read("study")["definition"], design.definition
    # A stage that came or went is one change, not one for each of its fields.
    stages = [{key.split(".")[0] for key in each if "." in key} for each in (before, now)]
    lone = tuple(f"{name}." for name in stages[0] ^ stages[1])
    return [
        f"{key}: {before.get(key, 'absent')} -> {now.get(key, 'absent')}"
        for key in dict.fromkeys([*before, *now])
        if before.get(key) != now.get(key) and not key.startswith(lone)
    ]
