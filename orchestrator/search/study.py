"""One study: its folds side by side, and then its result."""

from collections.abc import Iterable
from contextlib import ExitStack

from orchestrator.core.errors import SweepFailed
from orchestrator.core.lease import Lease
from orchestrator.core.records import FoldResult, Run
from orchestrator.core.result import Result
from orchestrator.core.sample_paths import save_paths
from orchestrator.core.standing import record_result, standing_results
from orchestrator.data.folds import fold_names
from orchestrator.runner.scheduler import Scheduler
from orchestrator.search.fold import search_fold
from orchestrator.search.for_use import train_for_use
from orchestrator.search.observer import Observer
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.scoring import Scoring
from orchestrator.search.summaries import fold_facts, header, larger_budget_notes, result_of
from orchestrator.search.waiting import Waiting, resume_all
from orchestrator.tracking.tracker import Tracker


def search_study(
    study: ResolvedStudy, scheduler: Scheduler, observer: Observer, stack: ExitStack, deadline: float
) -> Waiting[Result]:
    """The study's lease and its tracker end with `stack`. If a fold fails, the others are finished first."""
    lease = stack.enter_context(Lease(study.folder).held())
    _store_description(study)
    tracker = stack.enter_context(Tracker(study.folder, [fold.name for fold in study.folds], observer.warn))

    def on_run(run: Run) -> None:
        lease.check()
        tracker.log(run)
        if run.state != "running":
            observer.run_ended(study.title, run)

    notes: list[str] = []
    results: dict[str, FoldResult] = {}
    failures: list[SweepFailed] = []
    searches = {
        fold.name: search_fold(Scoring(study, fold, scheduler, on_run), deadline, notes.append)
        for fold in study.folds
    }
    while searches:
        for name, result in resume_all(searches).items():
            if isinstance(result, SweepFailed):
                failures.append(result)
            else:
                results[name] = result
                tracker.finish_fold(name, record_result(study.folder, name, result))
        if searches:
            yield
    if failures:
        raise failures[0]
    whole = _store_result(study, {fold.name: results[fold.name] for fold in study.folds}, notes)
    if study.options.train_on_all:
        whole.model = yield from train_for_use(Scoring(study, study.folds[0], scheduler, on_run))
    return whole


def _store_description(study: ResolvedStudy) -> None:
    folder = study.folder
    folder.write("study", header(study, folder.read("study")))
    save_paths(study.store, study.data["fingerprint"], study.dataset.paths)
    for fold in study.folds:
        # Budgets that have to be worked out from the runs are stored before this sweep adds to them.
        if earlier := standing_results(folder, fold.name):
            folder.save_fold_results(fold.name, earlier)
        folder.save_fold(fold.name, fold_facts(study, fold))


def _store_result(study: ResolvedStudy, folds: dict[str, FoldResult], notes: Iterable[str]) -> Result:
    """Store the result of each fold's largest budget, and return the one that this sweep was asked for."""
    standing = {
        name: results[0]
        for name in fold_names(study.dataset)
        if (results := standing_results(study.folder, name))
    }
    study.folder.write("result", result_of(study, standing).model_dump())
    result = result_of(study, folds)
    result.notes += [*notes, *larger_budget_notes(folds, standing)]
    return result
