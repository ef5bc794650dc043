"""Running studies as one job, with all their folds side by side."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack

from orchestrator.cluster.compute import Compute
from orchestrator.core.lease import Lease
from orchestrator.core.records import FoldResult, Result, Run
from orchestrator.core.sample_paths import save_paths
from orchestrator.core.standing import record_result, standing_results
from orchestrator.data.folds import Fold, fold_names
from orchestrator.runner.jobs import Job
from orchestrator.runner.scheduler import Scheduler, SweepFailed
from orchestrator.runner.tasks import Routine
from orchestrator.search.folds import FoldSearch
from orchestrator.search.plan import Plan
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.summaries import fold_facts, header, larger_budget_notes, result_of
from orchestrator.tracking.tracker import Tracker


class Observer:
    """Hears how a sweep goes. This one passes warnings on to Python, and says nothing else."""

    def planned(self, designs: Sequence[ResolvedStudy], plans: Sequence[Plan]) -> None: ...

    def status(self, text: str) -> None: ...

    def job_ended(self, job: Job) -> None: ...

    def run_ended(self, study: str, run: Run) -> None: ...

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=1)


def execute(
    designs: Sequence[ResolvedStudy],
    plans: Sequence[Plan],
    compute: Compute,
    observer: Observer,
    stack: ExitStack,
    stall_seconds: float,
) -> list[Result | SweepFailed]:
    """A study whose training fails leaves the others running. Leases and trackers end with `stack`."""
    store, resources_by_kind = designs[0].store, plans[0].resources_by_kind
    keys = [design.keys for design in designs]
    scheduler = Scheduler(store, keys, observer.status, observer.job_ended, observer.warn, stall_seconds)
    studies = [scheduler.tasks.start(_Running(each, scheduler, observer, stack).run()) for each in designs]
    scheduler.tasks.advance()
    # The two kinds take turns, since Tune's idle actors would hold the cores that Train's workers need.
    while not all(study.done for study in studies):
        on_images = next(kind for kind in resources_by_kind if scheduler.waiting(kind))
        compute.drain(scheduler, on_images, resources_by_kind[on_images])
    return [study.value for study in studies]


class _Running:
    def __init__(
        self, design: ResolvedStudy, scheduler: Scheduler, observer: Observer, stack: ExitStack
    ) -> None:
        self._design, self._scheduler, self._observer = design, scheduler, observer
        folder = design.folder
        self._lease = stack.enter_context(Lease(folder).held())
        folder.write("study", header(design, folder.read("study")))
        save_paths(design.store, design.data["fingerprint"], design.dataset.paths)
        for fold in design.folds:
            # Budgets that have to be worked out from the runs are stored before this sweep adds to them.
            if earlier := standing_results(folder, fold.name):
                folder.save_fold_results(fold.name, earlier)
            folder.save_fold(fold.name, fold_facts(design, fold))
        self._tracker = stack.enter_context(
            Tracker(folder, [fold.name for fold in design.folds], observer.warn)
        )

    def run(self) -> Routine[Result | SweepFailed]:
        design = self._design
        started = {fold.name: self._scheduler.tasks.start(self._fold(fold)) for fold in design.folds}
        folds, failures = {}, []
        for name, ticket in started.items():
            if isinstance(ended := (yield from ticket.wait()), SweepFailed):
                failures.append(ended)
            else:
                folds[name] = ended
        if failures:
            return failures[0]
        standing = {
            name: results[0]
            for name in fold_names(design.dataset)
            if (results := standing_results(design.folder, name))
        }
        design.folder.write("result", result_of(design, standing).model_dump())
        result = result_of(design, folds)
        result.notes += larger_budget_notes(folds, standing)
        return result

    def _fold(self, fold: Fold) -> Routine[FoldResult | SweepFailed]:
        try:
            result = yield from FoldSearch(self._design, fold, self._scheduler, self._run_ended).run()
        except SweepFailed as failure:
            return failure
        self._tracker.finish_fold(fold.name, record_result(self._design.folder, fold.name, result))
        return result

    def _run_ended(self, run: Run) -> None:
        self._lease.check()
        self._tracker.log(run)
        self._observer.run_ended(self._design.name, run)
