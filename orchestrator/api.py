"""Sweeps from Python. The command line is a thin layer over this."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.cluster.compute import Compute, InProcess
from orchestrator.cluster.joined import OnCluster, cluster_address
from orchestrator.cluster.session import OnRay
from orchestrator.core.code.identity import Code, running
from orchestrator.core.code.modules import user_modules
from orchestrator.core.code.revisions import OnCodeChange
from orchestrator.core.defaults import STALL_MINUTES, default_workspace
from orchestrator.core.errors import UserError, unknown
from orchestrator.core.index import NamedStudy, catalogue, find_study
from orchestrator.core.machine import stand_in_for_home
from orchestrator.core.records import Result
from orchestrator.core.store import Store, slug
from orchestrator.core.study import Objective, Situation, Study
from orchestrator.data.dataset import Dataset
from orchestrator.data.opening import DatasetCache
from orchestrator.runner.scheduler import SweepFailed
from orchestrator.search.execution import Observer, execute
from orchestrator.search.plan import Plan, make_plans
from orchestrator.search.resolved import ResolvedStudy, backbone_of, trains_on_images
from orchestrator.training.stages import EndToEnd

MAX_CPU_SECONDS = 2 * 3600  # of training on images without a GPU, unless the user says yes
LIMITS = {
    "trials": (0, 100_000),
    "image_trials": (0, 100_000),
    "seeds": (1, 1000),
    "workers": (1, 10_000),
    "stall_minutes": (0.01, 1_000_000),
}


@dataclass(frozen=True)
class Sweep:
    """A study with the options of `python -m orchestrator.sweep`. Options left at None are the study's."""

    study: str | Path | Study
    data: str | Path | None = None
    frozen: bool = False
    trials: int | None = None
    image_trials: int | None = None
    seeds: int | None = None
    folds: Sequence[str] | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    objective: Objective | None = None
    preset: str | None = None
    share_backbone: bool = False
    workspace: str | Path = field(default_factory=default_workspace)
    workers: int | None = None
    local: bool = False
    on_code_change: OnCodeChange = "stop"
    yes: bool = False
    address: str | None = None
    stall_minutes: float = STALL_MINUTES

    def plan(self) -> Plan:
        """What `run` would do. Nothing is downloaded, or stored in the workspace."""
        return self.plan_all([self.design(dry=True)])[0]

    def run(self, observer: Observer | None = None) -> Result:
        """Run the study, or what is left of it."""
        (result,) = self.run_all([self.design()], observer)
        if isinstance(result, SweepFailed):
            raise result
        return result

    def plan_all(self, designs: Sequence[ResolvedStudy]) -> list[Plan]:
        with running(_codes(designs)), ExitStack() as stack:
            return make_plans(
                designs, self._compute(designs, stack, None), self.workers, one_process=self.local
            )

    def run_all(
        self, designs: Sequence[ResolvedStudy], observer: Observer | None = None
    ) -> list[Result | SweepFailed]:
        """Run studies of one workspace as one job, on this sweep's hardware."""
        observer = observer or Observer()
        designs[0].store.create()  # first, as a folder with only a log in it would not count as ours
        with running(_codes(designs)), ExitStack() as outer, ExitStack() as inner:
            # Ray ends first, so that nothing still writes when the lease is given up.
            compute = self._compute(designs, inner, observer)
            plans = make_plans(designs, compute, self.workers, one_process=self.local)
            observer.planned(designs, plans)
            seconds, on_images = sum(plan.seconds for plan in plans), any(plan.image_jobs for plan in plans)
            if on_images and not plans[0].hardware.gpus and seconds > MAX_CPU_SECONDS and not self.yes:
                raise UserError(
                    f"Training on images would take about {seconds / 3600:,.0f} hours without a GPU. "
                    "Add --frozen to keep the backbone fixed, or --yes to go ahead."
                )
            if any(plan.job_seconds for plan in plans):
                compute.check_workspace(designs[0].store, plans[0].resources_by_kind[False])
            return execute(designs, plans, compute, observer, outer, self.stall_minutes * 60)

    def draft(self) -> Study:
        """The study as it looks before the data is opened."""
        return self._study(self._entry.load(), self._entry.dataset)

    def design(self, *, dry: bool = False, datasets: DatasetCache | None = None) -> ResolvedStudy:
        """The study on its data, with everything checked. Studies on one `shelf` open their data once."""
        self._check_options()
        stand_in_for_home()
        store = Store(self.workspace)
        store.check_usable()
        datasets, entry = datasets or DatasetCache(), self._entry
        source = entry.load()
        draft = self._study(source, entry.dataset)  # it finds typos at once, and tells if images are needed
        benchmark = entry.dataset or draft.dataset
        if benchmark is None and self.data is None:
            raise UserError(f"{entry.name} needs --data PATH, or name a benchmark, as in dsen_cub.")
        opened = datasets.open(
            benchmark, self.data, store, need_images=_needs_images(draft), dry=dry, yes=self.yes
        )
        dataset = opened.dataset
        known = benchmark or (dataset.name if dataset.name in catalogue().DATASETS else None)
        has_domains = len(dataset.domains) > 1
        study = self._study(source, known, has_domains=has_domains)
        full = self._study(source, known, has_domains=has_domains, full=True) if self.preset else None
        as_written = replace(self, objective=None)._study(source, known, has_domains=has_domains)
        own_objective = as_written.objective or ("ZSL" if has_domains else "H")
        folds = opened.folds(self.folds)
        shipped = dataset.features if not _needs_images(study) else None
        if not shipped and not dataset.images:
            raise _no_images(entry.name, study, dataset)
        return ResolvedStudy(
            name=entry.name if benchmark else f"{entry.name}_{dataset.name}",
            study=study,
            dataset=dataset,
            folds=folds,
            store=store,
            shipped=shipped is not None,
            input_fingerprint=shipped.fingerprint if shipped else opened.images_fingerprint,
            on_code_change=self.on_code_change,
            share_backbone=self.share_backbone,
            preset=self.preset,
            source=str(entry.file or entry.name),
            frozen=self.frozen,
            without_preset=full,
            objective_overridden=self.objective not in (None, own_objective),
            location=str(Path(self.data).expanduser().resolve()) if self.data else None,
        )

    def _check_options(self) -> None:
        for name, (low, high) in LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UserError(f"--{name.replace('_', '-')} must be from {low} to {high:,}, not {value}.")
        if self.local and self.address:
            raise UserError("--local runs without Ray, so it cannot have an --address.")
        choices = {
            "preset": ["quick"],
            "objective": ["H", "ZSL"],
            "on_code_change": ["stop", "recompute", "keep"],
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise unknown(name, getattr(self, name), allowed)

    @cached_property
    def _entry(self) -> NamedStudy:
        study = self.study
        if isinstance(study, Study):
            name = "_".join(filter(None, [study.method.name, study.dataset]))
            return NamedStudy(name, study.dataset, lambda: study)
        return find_study(str(study))

    def _study(
        self, source: Any, dataset: str | None, *, has_domains: bool = False, full: bool = False
    ) -> Study:
        """The study with the options applied. With `full`, the preset is left out."""
        quick = self.preset == "quick" and not full
        situation = Situation(dataset, self.frozen, quick, has_domains)
        study = source(situation) if callable(source) else source
        if not isinstance(study, Study):
            raise UserError(f"`study` must be a Study, or a function giving one, not {type(study).__name__}.")
        name, _ = backbone_of(study.method)
        study, stages = study.fix(self.set), {}
        for key, stage in study.method.stages.items():
            if self.frozen and isinstance(stage, EndToEnd):
                stage = stage.replace(train_backbone=False)
            if key == name and any(path.startswith(f"{name}.") for path in study.fixed):
                stage = stage.replace(prefer_shipped=False)
            stages[key] = stage
        given = {key: getattr(self, key) for key in ("trials", "image_trials", "seeds", "objective")}
        budgets = {key: value for key, value in given.items() if value is not None}
        return replace(study, method=replace(study.method, stages=stages), **budgets)

    def _compute(
        self, designs: Sequence[ResolvedStudy], stack: ExitStack, observer: Observer | None
    ) -> Compute:
        """Without an `observer` it is for a plan, which leaves no log."""
        design = designs[0]
        if self.local:
            return InProcess(self.workers)
        log = design.store.local_folder / "logs" / f"{slug(design.name)}-{time.strftime('%Y%m%d-%H%M%S')}.log"
        session = stack, log if observer else Path(os.devnull), _user_modules(designs)
        if address := cluster_address(self.address):
            return OnCluster(address, (observer or Observer()).status, *session)
        return OnRay(*session)


def _needs_images(study: Study) -> bool:
    return trains_on_images(study.method) or not backbone_of(study.method)[1].prefer_shipped


def _no_images(name: str, study: Study, dataset: Dataset) -> UserError:
    if trains_on_images(study.method):
        need, remedy = "trains on images", "Add --frozen to use its features."
    else:
        need, remedy = "names a backbone", "Leave the backbone's settings out to use its features."
    return UserError(
        f"{name} {need}, but those of {dataset.name} cannot be used: "
        f"{dataset.no_images_because.rstrip('.')}. " + remedy * (dataset.features is not None)
    )


def _codes(designs: Sequence[ResolvedStudy]) -> list[Code]:
    """One for each kind of stage."""
    return list({kind: code for each in designs for kind, code in each.keys.revisions.codes.items()}.values())


def _user_modules(designs: Sequence[ResolvedStudy]) -> list[ModuleType]:
    """The user's modules that stages reach, and those beside them. Workers are sent them as they are here."""
    folders = {folder for code in _codes(designs) for folder in code.folders}
    return [sys.modules[name] for name in user_modules(folders)]
