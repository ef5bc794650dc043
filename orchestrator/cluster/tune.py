"""The driver's side of Ray Tune: packs from the scheduler become trials, and their results go back to it."""

import math
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from orchestrator.cluster import ray_internals
from orchestrator.cluster.pack import Pack, result_of_lost_worker
from orchestrator.cluster.process import environment
from orchestrator.cluster.resources import SECONDS_TO_PLACE, Hardware, Node, Resources
from orchestrator.cluster.trial import PackRunner, trial_name, trial_settings
from orchestrator.core.records import Curve
from orchestrator.runner.jobs import Job, JobKind, JobResult
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.watchdog import SHARE_BEFORE_REPORT

SECONDS_BETWEEN_CHECKS = 5.0  # for abandoned placement groups, stalls and the progress of image stages
SECONDS_TO_GROW = 600.0  # that an autoscaler gets to start nodes
SECONDS_BEFORE_ASKING_AGAIN = 300.0  # for all the resources, after making do with fewer
TUNE_SWITCHES = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the store is the only state that a sweep resumes from
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a buffer would hold back the curves
}


def run_on_tune(
    scheduler: Scheduler, kind: JobKind, resources: Resources, scratch: Path, *, may_grow: bool
) -> None:
    """Run jobs of one kind until none is waiting or running. A cluster `may_grow` if it has an autoscaler."""
    dispatcher = _Dispatcher(scheduler, kind, resources, scratch, SECONDS_TO_GROW if may_grow else 0.0)
    try:
        with (
            environment({**TUNE_SWITCHES, "TUNE_MAX_PENDING_TRIALS_PG": str(resources.slots)}),
            ray_internals.tune_without_signals(),
        ):
            # Not Tuner, which pickles its searcher and callbacks for a restore that we never use.
            tune.run(
                PackRunner,
                name=uuid.uuid4().hex[:8],
                storage_path=str(scratch),
                search_alg=_Searcher(dispatcher.next_config),
                callbacks=[dispatcher],
                resources_per_trial=_trial_resources(kind, resources),
                num_samples=-1,
                max_concurrent_trials=resources.slots,
                reuse_actors=True,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
    except Exception:
        if dispatcher.error:
            raise dispatcher.error from None
        raise
    finally:
        # An interrupted Tune leaves its trials running, and a user's own Ray outlives the sweep.
        dispatcher.release_all_groups()


def _trial_resources(kind: JobKind, resources: Resources) -> dict[str, Any]:
    if kind is JobKind.FEATURES:
        return {"cpu": resources.cpus, "gpu": resources.gpus}
    # Tune does not count Train's workers, so the trial that starts them must leave them every core.
    # It stays beside the driver, where it sees the scratch folder and outlives pre-empted workers.
    return {"cpu": 0, "custom_resources": {f"node:{ray.util.get_node_ip_address()}": 0.001}}


def _free() -> Node:
    """What is free on all the nodes together."""
    return Node.having(ray.available_resources())


def _has_no_room() -> bool:
    """Whether an actor that has not started lacks its resources, and is not merely slow."""
    return any(
        ray.util.placement_group_table(group)["state"] == "PENDING"
        for group in ray_internals.placement_groups()
    )


def _shortage(job: Job, resources: Resources) -> str:
    return f"{job.name} waits for {resources.of_one_job}, and the cluster has {Hardware((_free(),))} free"


class _Searcher(Searcher):
    """Tune takes new trials only from a Searcher. This one has no state: a sweep resumes from the store."""

    def __init__(self, next_config: Callable[[str], Any]) -> None:
        super().__init__()
        self._next_config = next_config

    def suggest(self, trial_id: str) -> Any:
        return self._next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        pass


class _Dispatcher(tune.Callback):
    """Makes a trial of each pack, and tells the scheduler what the trials report and how they end."""

    def __init__(
        self, scheduler: Scheduler, kind: JobKind, resources: Resources, scratch: Path, patience: float
    ) -> None:
        """`patience` is the seconds for which jobs wait for all their workers, before they take fewer."""
        self._scheduler, self._kind, self._scratch, self._patience = scheduler, kind, scratch, patience
        self._wanted = self._resources = resources  # the second is less while the cluster has no room
        self._first_shortage = self._last_shortage = math.inf
        self._waiting_status: str | None = None  # shown in place of "Running" when the job is tried again
        self._placed: set[str] = set()  # the ids of the running trials whose actors have started
        self._running: dict[str, list[Job]] = {}  # by the trial's id
        self._started: dict[str, float] = {}  # by the trial's id
        self._reports_seen: dict[str, int] = {}  # by the job's key
        # These wait until Tune's step ends. Made at once, their errors would count as the trial's.
        self._scheduler_calls: deque[Callable[[], None]] = deque()
        self._earlier_groups = {group.id for group in ray_internals.placement_groups()}
        self._next_check = 0.0
        self.error: Exception | None = None

    def next_config(self, trial_id: str) -> Any:
        """The next trial's config, None if there is no job for now, or FINISHED."""
        if time.monotonic() - self._last_shortage > SECONDS_BEFORE_ASKING_AGAIN:
            self._resources = self._wanted
        scheduler, resources = self._scheduler, self._resources
        if (free_slots := resources.slots - len(self._running)) < 1:
            return None
        even_share = math.ceil(scheduler.waiting(self._kind) / free_slots)
        jobs = scheduler.take(self._kind, min(resources.pack, even_share))
        if not jobs:
            return None if self._running else Searcher.FINISHED
        if self._waiting_status:
            scheduler.on_status(self._waiting_status)
            self._waiting_status = None
        self._running[trial_id], self._started[trial_id] = jobs, time.monotonic()
        pack = Pack(jobs, scheduler.store, resources, scheduler.stall_seconds, self._scratch)
        return {**trial_settings(jobs), "name": trial_name(jobs), "pack": pack}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._placed.add(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        # Both are taken out of the result, which Tune keeps until the end.
        self._scheduler_calls.append(partial(self._report, trial.trial_id, result.pop("curves")))
        if results := result.pop("job_results", None):
            self._scheduler_calls.append(partial(self._finish, trial.trial_id, results))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # Not `trial.get_error`, which reads a copy that Tune has not made yet.
        lost = result_of_lost_worker(Path(trial.error_file).read_text(errors="replace"))
        results = [lost for _ in self._running.get(trial.trial_id, ())]
        self._scheduler_calls.append(partial(self._finish, trial.trial_id, results))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        try:
            while self._scheduler_calls:
                self._scheduler_calls.popleft()()
            if time.monotonic() >= self._next_check:
                self._check_on_trials()
                self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
        except Exception as error:
            self.error = error
            raise

    def release_all_groups(self) -> None:
        """Free what Tune and Train have reserved, which ends the actors that run there."""
        self._release(ray_internals.placement_groups())

    def _release(self, groups: list[Any]) -> None:
        for group in groups:
            if group.id not in self._earlier_groups:  # those are the user's
                ray.util.remove_placement_group(group)

    def _report(self, trial_id: str, curves: list[Curve]) -> None:
        # There are no curves until the worker has loaded its jobs.
        for job, curve in zip(self._running[trial_id], curves, strict=False):
            if len(curve) > self._reports_seen.get(job.key, 0):
                self._reports_seen[job.key] = len(curve)
                self._scheduler.report(job, curve)

    def _finish(self, trial_id: str, results: list[JobResult]) -> None:
        if jobs := self._running.pop(trial_id, None):  # a trial can still fail after its last result
            del self._started[trial_id]
            self._placed.discard(trial_id)
            if results[0].state == "no workers":
                self._make_do(jobs[0])
            elif self._resources == self._wanted:
                self._first_shortage = math.inf  # nodes that are lost later get as long to come back
            for job in jobs:
                self._reports_seen.pop(job.key, None)
            self._scheduler.finish(jobs, results)

    def _make_do(self, job: Job) -> None:
        """A job got no workers. Run fewer jobs at once or, if it was the only one, give it fewer workers."""
        now, asked = time.monotonic(), self._resources
        self._first_shortage, self._last_shortage = min(self._first_shortage, now), now
        if now - self._first_shortage >= self._patience:
            if self._running:
                self._resources = replace(asked, slots=len(self._running))
                return
            self._resources = replace(asked.reduced_to(_free()), slots=self._wanted.slots)
        shortage, given = _shortage(job, asked), self._resources.of_one_job
        if given == asked.of_one_job:
            self._waiting_status = shortage
        else:
            self._scheduler.on_warning(f"{shortage}. It goes on with {given}.")

    def _check_on_trials(self) -> None:
        # Tune itself waits for the actors of trials on features. Those on images hear from Train instead.
        if self._kind is JobKind.FEATURES and self._running and not self._placed:
            trial_id, jobs = next(iter(self._running.items()))
            if time.monotonic() - self._started[trial_id] > SECONDS_TO_PLACE and _has_no_room():
                self._scheduler.on_status(_shortage(jobs[0], self._resources))
        # A Train controller that is killed leaves its group reserved, and the next trial would wait for ever.
        self._release(ray_internals.placement_groups(only_of_dead_actors=True))
        # Each look is a request to the store, so packs that are too young to have stalled are left out.
        patience = self._scheduler.stall_seconds * SHARE_BEFORE_REPORT
        for trial_id, jobs in self._running.items():
            if time.monotonic() - self._started[trial_id] > patience:
                self._scheduler.look_for_stalls(jobs)
        if self._kind is JobKind.IMAGES:
            self._scheduler.show_progress([jobs[0] for jobs in self._running.values()])
