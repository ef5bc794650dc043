"""Running studies as one job, with all their folds side by side."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from orchestrator.cluster.choice import choose_compute
from orchestrator.cluster.compute import Compute
from orchestrator.core.code.identity import Code, running
from orchestrator.core.code.modules import user_modules
from orchestrator.core.errors import SweepFailed, UserError
from orchestrator.core.options import seconds_of
from orchestrator.core.result import Result
from orchestrator.core.store import slug
from orchestrator.runner.jobs import Job, JobKind
from orchestrator.runner.scheduler import Scheduler
from orchestrator.search.observer import Observer
from orchestrator.search.plan import Plan, make_plans
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.study import search_study
from orchestrator.search.waiting import resume_all

MAX_CPU_SECONDS = 2 * 3600  # of training on images without a GPU, unless the user says yes


def plan_studies(studies: Sequence[ResolvedStudy]) -> list[Plan]:
    with running(_codes(studies)), ExitStack() as stack:
        return make_plans(studies, _compute(studies, stack, Observer(), keep_log=False), time_features=True)


def run_study(study: ResolvedStudy, observer: Observer) -> Result:
    return raise_failures(run_studies([study], observer))[0]


def raise_failures(ends: Sequence[Result | SweepFailed]) -> list[Result]:
    """The results, if no study failed."""
    results = []
    for end in ends:
        if isinstance(end, SweepFailed):
            raise end
        results.append(end)
    return results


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

        results: dict[int, Result | SweepFailed] = {}

        def advance(ended: Sequence[Job] = ()) -> None:
            for job in ended:
                observer.job_ended(job)
            results.update(resume_all(searches))

        scheduler = Scheduler(
            store,
            [study.keys for study in studies],
            on_status=observer.status,
            on_warning=observer.warn,
            on_finished=advance,
            stall_seconds=options.stall_minutes * 60,
        )
        searches = {
            place: search_study(study, scheduler, observer, leases, deadline)
            for place, study in enumerate(studies)
        }
        while searches:
            advance()
            # The two kinds take turns, since Tune's idle actors would hold the cores that Train needs.
            if kind := next(filter(scheduler.waiting, JobKind), None):
                compute.drain(scheduler, kind, resources[kind])
        return [results[place] for place in range(len(studies))]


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
    on_images = [plan for plan in plans if plan.image_jobs]
    if yes or not on_images or plans[0].hardware.gpus:
        return
    advice = "Add --frozen to keep the backbone fixed, or --yes to go ahead."
    if (seconds := sum(plan.seconds for plan in plans)) > MAX_CPU_SECONDS:
        hours = f"{seconds / 3600:,.0f} hours"
        raise UserError(f"Training on images would take about {hours} without a GPU. {advice}")
    for plan in on_images:
        for name in plan.untimed.keys() & plan.image_stages:
            raise UserError(
                f"Training on images may take days without a GPU, and timing {name} of {plan.study} on "
                f"made-up data failed ({plan.untimed[name]}). {advice}"
            )
