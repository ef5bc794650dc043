"""Jobs as Ray Tune trials, in reused actors."""

import math
import os
import time
import uuid
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray._private import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from orchestrator.cluster.parcel import Parcel, refuse_other_code
from orchestrator.cluster.resources import Resources
from orchestrator.runner.jobs import Job, JobKind, JobResult
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.watchdog import SHARE_BEFORE_REPORT, Watchdog
from orchestrator.runner.worker import run_pack
from orchestrator.training.device import default_device

SECONDS_BETWEEN_LOOKS = 5.0  # for orphaned workers, and at how far image stages have come


class PackRunner(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        store, jobs, resources, scratch, stall_seconds = self.config["pack"].open()
        if jobs[0].kind is JobKind.IMAGES:
            from orchestrator.cluster.train import run_on_train

            outcomes = run_on_train(store, jobs, resources, scratch, stall_seconds)
        elif refusal := refuse_other_code(jobs):
            outcomes = [refusal] * len(jobs)
        else:
            torch.set_num_threads(max(resources.cpus, 1))
            outcomes = run_pack(store, jobs, default_device(), watchdog=Watchdog(store, stall_seconds))
        return {"outcomes": Parcel(outcomes), "done": True}


def _release_orphans() -> None:
    """A Train controller that is killed leaves its group reserved, and the next trial would wait for ever."""
    job = ray.get_runtime_context().get_job_id()
    # The public table does not say who made a group.
    for entry in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(entry)
        if group.state == group.REMOVED or group.creator_job_id.hex() != job:
            continue
        creator = ray.ActorID(group.creator_actor_id)
        if not creator.is_nil() and state.actors(creator.hex()).get("State", "DEAD") == "DEAD":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


class _Dispatcher(Searcher):
    """Feeds Tune from the scheduler. It has no state worth saving: a sweep resumes from the store."""

    def __init__(self, scheduler: Scheduler, kind: JobKind, resources: Resources, scratch: Path) -> None:
        super().__init__()
        self._scheduler, self._kind, self._share, self._scratch = (
            scheduler,
            kind,
            resources,
            scratch,
        )
        self._running: dict[str, list[Job]] = {}
        self._started: dict[str, float] = {}
        self._finished: list[tuple[str, list[JobResult]]] = []
        self._next_look = 0.0
        self.error: Exception | None = None

    def suggest(self, trial_id: str) -> Any:
        scheduler, resources = self._scheduler, self._share
        free = max(resources.slots - len(self._running), 1)
        pack = scheduler.take(
            self._kind, min(resources.pack, math.ceil(scheduler.waiting(self._kind) / free))
        )
        if not pack:
            return None if self._running else Searcher.FINISHED
        self._running[trial_id], self._started[trial_id] = pack, time.monotonic()
        jobs = pack
        return {"pack": Parcel((scheduler.store, jobs, resources, self._scratch, scheduler.stall_seconds))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The callback has the whole story, errors included."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        pass

    def note(self, trial_id: str, outcomes: list[JobResult] | JobResult) -> None:
        if trial_id in self._running:
            many = outcomes if isinstance(outcomes, list) else [outcomes] * len(self._running[trial_id])
            self._finished.append((trial_id, many))

    def _look_for_stalls(self) -> None:
        """Only among packs that are old enough to have one, as each look is a request to the store."""
        patience = self._scheduler.stall_seconds * SHARE_BEFORE_REPORT
        for trial_id, pack in self._running.items():
            if time.monotonic() - self._started[trial_id] > patience:
                self._scheduler.look_for_stalls(pack)

    def settle(self) -> None:
        try:
            while self._finished:
                trial_id, outcomes = self._finished.pop(0)
                del self._started[trial_id]
                self._scheduler.finish(self._running.pop(trial_id), outcomes)
            if time.monotonic() >= self._next_look:
                _release_orphans()
                self._look_for_stalls()
                if self._kind is JobKind.IMAGES:
                    self._scheduler.show_progress([pack[0] for pack in self._running.values()])
                self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
        except Exception as error:
            self.error = error
            raise


class _Results(tune.Callback):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self._dispatcher = dispatcher

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._dispatcher.note(trial.trial_id, result["outcomes"].open())

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._dispatcher.note(trial.trial_id, loss_of(str(trial.get_error() or "The worker died.")))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        # Here, and not as results arrive, because Tune would take our errors for the trial's.
        self._dispatcher.settle()


def loss_of(error: str) -> JobResult:
    node_is_gone = any(sign in error.lower() for sign in ("node has died", "node was terminated", "preempt"))
    return JobResult("evicted" if node_is_gone else "lost", error=error)


def _resources(kind: JobKind, resources: Resources) -> dict[str, Any]:
    if kind is JobKind.FEATURES:
        return {"cpu": resources.cpus, "gpu": resources.gpus}
    # Tune does not count Train's workers, so the trial that starts them must leave them every core.
    # It stays beside the driver, where it sees the scratch folder and outlives pre-empted workers.
    return {"cpu": 0, "custom_resources": {f"node:{ray.util.get_node_ip_address()}": 0.001}}


def run_on_tune(scheduler: Scheduler, kind: JobKind, resources: Resources, scratch: Path) -> None:
    dispatcher = _Dispatcher(scheduler, kind, resources, scratch)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(resources.slots)
    try:
        # Not Tuner, which pickles its searcher and callbacks for a restore that we never use.
        tune.run(
            PackRunner,
            name=uuid.uuid4().hex[:8],
            storage_path=str(scratch),
            search_alg=dispatcher,
            callbacks=[_Results(dispatcher)],
            resources_per_trial=_resources(kind, resources),
            num_samples=-1,
            max_concurrent_trials=resources.slots,
            reuse_actors=True,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    except Exception:
        if dispatcher.error:
            raise dispatcher.error from None
        raise
