"""Running studies as one job, with all their folds side by side."""

import math
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

from orchestrator.cluster.choice import choose_compute
from orchestrator.cluster.compute import Compute
from orchestrator.core.code.identity import Code, running
from orchestrator.core.code.modules import user_modules
from orchestrator.core.errors import SweepFailed, UserError
from orchestrator.core.lease import Lease
from orchestrator.core.options import seconds_of
from orchestrator.core.records import FoldResult, Run
from orchestrator.core.result import Result
from orchestrator.core.sample_paths import save_paths
from orchestrator.core.standing import record_result, standing_results
from orchestrator.core.store import slug
from orchestrator.data.folds import fold_names
from orchestrator.runner.jobs import Job, JobKind
from orchestrator.runner.scheduler import Scheduler
from orchestrator.search.fold import search_fold
from orchestrator.search.plan import Plan, make_plans
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.scoring import Scoring
from orchestrator.search.summaries import fold_facts, header, larger_budget_notes, result_of
from orchestrator.tracking.tracker import Tracker

MAX_CPU_SECONDS = 2 * 3600  # of training on images without a GPU, unless the user says yes


class Observer:
    """Hears how a sweep goes. This one passes warnings on to Python, and says nothing else."""

    def planned(self, plans: Sequence[Plan]) -> None: ...

    def status(self, text: str) -> None: ...

    def job_ended(self, job: Job) -> None: ...

    def run_ended(self, study: str, run: Run) -> None: ...

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=1)


def plan_studies(studies: Sequence[ResolvedStudy]) -> list[Plan]:
    with running(_codes(studies)), ExitStack() as stack:
        return make_plans(studies, _compute(studies, stack, Observer(), keep_log=False), time_features=True)


def run_study(study: ResolvedStudy, observer: Observer) -> Result:
    (result,) = run_studies([study], observer)
    if isinstance(result, SweepFailed):
        raise result
    return result


def run_studies(studies: Sequence[ResolvedStudy], observer: Observer) -> list[Result | SweepFailed]:
    """Run studies of one workspace, with the first one's hardware. One that fails leaves the rest running."""
    store, options = studies[0].store, studies[0].options
    deadline = time.monotonic() + (seconds_of(options.timeout) if options.timeout else math.inf)
    store.create()  # first, as a folder with only a log in it would not count as ours
    # Ray ends before the leases do, so that nothing still writes when they are given up.
    with running(_codes(studies)), ExitStack() as leases, ExitStack() as ray:
        compute = _compute(studies, ray, observer, keep_log=True)
        # Without Ray no packs depend on the timings, and a stage should meet only real data in a debugger.
        plans = make_plans(studies, compute, time_features=not (options.local or options.debug))
        observer.planned(plans)
        _refuse_hours_on_a_cpu(plans, yes=options.yes)
        resources = plans[0].resources
        if any(plan.has_jobs for plan in plans):
            compute.check_workspace(store, resources[JobKind.FEATURES])

        def advance(ended: Sequence[Job] = ()) -> None:
            for job in ended:
                observer.job_ended(job)
            for search in searches:
                search.advance()

        scheduler = Scheduler(
            store,
            [study.keys for study in studies],
            on_status=observer.status,
            on_warning=observer.warn,
            on_finished=advance,
            stall_seconds=options.stall_minutes * 60,
        )
        searches = [_StudySearch(study, scheduler, observer, leases, deadline) for study in studies]
        while any(search.result is None for search in searches):
            advance()
            # The two kinds take turns, since Tune's idle actors would hold the cores that Train needs.
            if kind := next(filter(scheduler.waiting, JobKind), None):
                compute.drain(scheduler, kind, resources[kind])
        return [search.result for search in searches if search.result]


def _codes(studies: Sequence[ResolvedStudy]) -> list[Code]:
    """One for each kind of stage."""
    by_kind = {kind: code for study in studies for kind, code in study.keys.revisions.codes.items()}
    return list(by_kind.values())


def _compute(
    studies: Sequence[ResolvedStudy], stack: ExitStack, observer: Observer, *, keep_log: bool
) -> Compute:
    first, folders = studies[0], {folder for code in _codes(studies) for folder in code.folders}
    log = first.store.local_folder / "logs" / f"{slug(first.name)}-{time.strftime('%Y%m%d-%H%M%S')}.log"
    # Workers are sent the user's modules that the stages reach, and those beside them, as they are here.
    modules = [sys.modules[name] for name in user_modules(folders)]
    return choose_compute(first.options, stack, log if keep_log else None, modules, observer.status)


def _refuse_hours_on_a_cpu(plans: Sequence[Plan], *, yes: bool) -> None:
    seconds, on_images = sum(plan.seconds for plan in plans), any(plan.image_jobs for plan in plans)
    if on_images and not plans[0].hardware.gpus and seconds > MAX_CPU_SECONDS and not yes:
        raise UserError(
            f"Training on images would take about {seconds / 3600:,.0f} hours without a GPU. "
            "Add --frozen to keep the backbone fixed, or --yes to go ahead."
        )


class _StudySearch:
    """The folds of one study. Its lease and its tracker end with `stack`."""

    def __init__(
        self,
        study: ResolvedStudy,
        scheduler: Scheduler,
        observer: Observer,
        stack: ExitStack,
        deadline: float,
    ) -> None:
        self._study, self._observer, folder = study, observer, study.folder
        self._lease = stack.enter_context(Lease(folder).held())
        folder.write("study", header(study, folder.read("study")))
        save_paths(study.store, study.data["fingerprint"], study.dataset.paths)
        for fold in study.folds:
            # Budgets that have to be worked out from the runs are stored before this sweep adds to them.
            if earlier := standing_results(folder, fold.name):
                folder.save_fold_results(fold.name, earlier)
            folder.save_fold(fold.name, fold_facts(study, fold))
        self._tracker = stack.enter_context(
            Tracker(folder, [fold.name for fold in study.folds], observer.warn)
        )
        self._notes: list[str] = []
        self._searching = {
            fold.name: search_fold(
                Scoring(study, fold, scheduler, self._on_run), deadline, self._notes.append
            )
            for fold in study.folds
        }
        self._results: dict[str, FoldResult] = {}
        self._failures: list[SweepFailed] = []
        self.result: Result | SweepFailed | None = None

    def advance(self) -> None:
        """Let each fold go on until it has to wait for a job."""
        for name, search in list(self._searching.items()):
            try:
                next(search)
                continue
            except StopIteration as end:
                self._results[name] = end.value
                self._tracker.finish_fold(name, record_result(self._study.folder, name, end.value))
            except SweepFailed as failure:
                self._failures.append(failure)
            del self._searching[name]
        if not self._searching and self.result is None:
            self.result = self._failures[0] if self._failures else self._finish()

    def _finish(self) -> Result:
        study = self._study
        folds = {fold.name: self._results[fold.name] for fold in study.folds}
        standing = {
            name: results[0]
            for name in fold_names(study.dataset)
            if (results := standing_results(study.folder, name))
        }
        study.folder.write("result", result_of(study, standing).model_dump())
        result = result_of(study, folds)
        result.notes += self._notes + larger_budget_notes(folds, standing)
        return result

    def _on_run(self, run: Run) -> None:
        self._lease.check()
        self._tracker.log(run)
        if run.state != "running":
            self._observer.run_ended(self._study.name, run)
