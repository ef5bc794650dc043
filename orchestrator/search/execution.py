"""Running a study's folds side by side, to its result."""

import time
from collections import Counter
from contextlib import ExitStack

from orchestrator.cluster.compute import Compute
from orchestrator.core.lease import Lease
from orchestrator.core.metrics import interval, mean_metrics
from orchestrator.core.records import FoldResult, Result, Run, State
from orchestrator.core.store import redact
from orchestrator.data.folds import Fold, fold_names
from orchestrator.runner.jobs import Job
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.tasks import Routine
from orchestrator.search.design import Design
from orchestrator.search.folds import FoldSearch
from orchestrator.search.plan import Plan
from orchestrator.tracking.tracker import Tracker, tracking_uri


class Observer:
    """Hears how a sweep goes. This one says nothing, and goes on with whatever is planned."""

    def planned(self, design: Design, plan: Plan) -> None: ...

    def status(self, text: str) -> None: ...

    def job_ended(self, job: Job) -> None: ...

    def run_ended(self, run: Run) -> None: ...

    def warn(self, text: str) -> None: ...


def execute(design: Design, plan: Plan, compute: Compute, observer: Observer, stack: ExitStack) -> Result:
    """The lease and the tracker last as long as `stack`."""
    design.store.create()
    lease = stack.enter_context(Lease(design.folder).held())
    if design.folder.read("study") is None:
        design.folder.write("study", _header(design))
    for fold in design.folds:
        design.folder.save_fold(fold.name, _fold_facts(design, fold))
    tracker = stack.enter_context(Tracker(design.folder, [fold.name for fold in design.folds], observer.warn))
    trials: Counter[State] = Counter()

    def run_ended(run: Run) -> None:
        lease.check()
        trials[run.state] += run.kind == "trial"
        tracker.log(run)
        observer.run_ended(run)

    def run_fold(fold: Fold) -> Routine[FoldResult]:
        result = yield from FoldSearch(design, fold, scheduler, run_ended).run()
        design.folder.save_fold_result(fold.name, result)
        tracker.finish_fold(fold.name, result)
        return result

    scheduler = Scheduler(design.store, design.chains, observer.status, observer.job_ended)
    folds = {fold.name: scheduler.tasks.start(run_fold(fold)) for fold in design.folds}
    scheduler.tasks.advance()
    # The two kinds take turns, since Tune's idle actors would hold the cores that Train's workers need.
    while kinds := [on_images for on_images in plan.shares if scheduler.waiting(on_images)]:
        compute.drain(scheduler, kinds[0], plan.shares[kinds[0]])
    result = _result(design, {name: ticket.value for name, ticket in folds.items()}, trials)
    design.folder.write("result", result.model_dump())
    return result


def _variant(design: Design) -> str | None:
    return next(
        (str(value) for path, value in design.settings({}).items() if path.endswith(".variant")), None
    )


def _fold_facts(design: Design, fold: Fold) -> dict[str, object]:
    domains, trained_on = design.dataset.domains, design.dataset.domain_ids[fold.final.train_rows]
    return {
        "selection": fold.selection,
        "validation_domain": fold.validation_domain,
        "test_split": design.chains.split_key(fold.final),
        "sources": [name for number, name in enumerate(domains) if number in trained_on],
    }


def _header(design: Design) -> dict[str, object]:
    data = design.data
    tags = {
        "method": design.study.method.name,
        "variant": _variant(design),
        "preset": design.preset,
        "objective": design.objective,
        "dataset": data["name"],
        "data.fingerprint": data["fingerprint"],
        "data.features": data["features"],
        "data.official_features": str(data["official_features"]).lower(),
        "data.notes": " ".join(design.dataset.notes),
    }
    return {
        "name": design.name,
        "created": time.time(),
        "definition": design.definition,
        "searched": [path for step in design.steps for path in step.space],
        "threshold": design.threshold and design.threshold[0],
        "tags": {key: value for key, value in tags.items() if value},
        "classes": design.dataset.classes,
        "layout": data["layout"],
        "folds": fold_names(design.dataset),
    }


def _result(design: Design, folds: dict[str, FoldResult], trials: Counter[State]) -> Result:
    by_seed = [mean_metrics(seed) for seed in zip(*(fold.seeds for fold in folds.values()), strict=True)]
    test, notes = mean_metrics(by_seed), list(design.dataset.notes)
    if len(design.dataset.domains) > 1 and "H" in test:
        notes.append("On domain folds U, S and H are our extension of the protocol, whose own score is ZSL.")
    if design.preset:
        notes.append(f"The {design.preset} preset shrank this study: its scores are not the method's best.")
    if design.shared_by_seeds:
        notes.append(
            f"The seeds share {', '.join(design.shared_by_seeds)}; the interval omits that variation."
        )
    return Result(
        study=design.name,
        test=test,
        interval={name: interval([seed[name] for seed in by_seed]) for name in test},
        folds=folds,
        trials={"complete": trials["complete"], "failed": trials["failed"], "pruned": trials["pruned"]},
        seeds=design.study.seeds,
        method=design.study.method.name,
        variant=_variant(design),
        objective=design.objective,
        preset=design.preset,
        fixed=dict(design.study.fixed),
        shared_by_seeds=design.shared_by_seeds,
        data=design.data,
        notes=notes,
        version=design.folder.version,
        workspace=str(design.store),
        tracking_uri=redact(tracking_uri(design.store)),
    )
