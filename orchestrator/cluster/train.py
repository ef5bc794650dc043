"""An image stage under Ray Train: the same job, in every worker of a process group."""

import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from ray.actor import ActorHandle
from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer, get_device

from orchestrator.cluster import ray_internals
from orchestrator.cluster.pack import Pack, refuse_unfit_worker, result_of_lost_worker
from orchestrator.cluster.process import environment
from orchestrator.cluster.process_group import PrivateTorchConfig
from orchestrator.cluster.resources import SECONDS_TO_PLACE, Resources
from orchestrator.core.records import Curve
from orchestrator.runner.jobs import Job, JobEnded, JobResult
from orchestrator.runner.watchdog import Watchdog
from orchestrator.runner.worker import result_of_error, run_pack

T = TypeVar("T")

SIGN_OF_NO_WORKERS = "startup timed out"  # in the text of Train's error
TRAIN_SWITCHES = {
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(SECONDS_TO_PLACE),
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # how soon Train sees that the workers have ended
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process a trial, whose notices we do not read
}


def run_on_train(pack: Pack, jobs: list[Job], trial_actor: ActorHandle) -> list[JobResult]:
    """Run the pack's jobs in turn. The first worker sends their curves to the actor's `note_curve`.

    Checkpoints go through the store, and the scheduler decides on retries. A pruned job ends its own loop:
    if Tune stopped it, Train's placement group would stay reserved.
    """
    try:
        return call_on_train(partial(_run_pack, pack, trial_actor), pack.resources, pack.scratch, jobs[0].key)
    except WorkerGroupError as error:
        # These come from a stage's own code, and the other failures from a lost peer.
        ends = [failure.result for failure in error.worker_failures.values() if isinstance(failure, JobEnded)]
        result = ends[0] if ends else result_of_lost_worker(str(error))
    except ControllerError as error:
        was_not_placed = SIGN_OF_NO_WORKERS in str(error)
        result = JobResult("no workers") if was_not_placed else result_of_lost_worker(str(error))
    return [result] * len(jobs)


def call_on_train(function: Callable[[torch.device], T], resources: Resources, scratch: Path, name: str) -> T:
    """Run `function` in every worker of a new process group, and give the first one's result.

    Train itself retries nothing, since it would wait for ever for workers that cannot be had.
    """
    trainer = TorchTrainer(
        _run_in_worker,
        train_loop_config={"function": function, "threads": max(resources.cpus, 1)},
        torch_config=PrivateTorchConfig(backend="nccl" if resources.gpus else "gloo", scratch=str(scratch)),
        scaling_config=ScalingConfig(
            num_workers=resources.workers,
            use_gpu=resources.gpus > 0,
            resources_per_worker={"CPU": resources.cpus, "GPU": resources.gpus},
            placement_strategy="STRICT_PACK" if resources.on_one_node else "PACK",
        ),
        run_config=RunConfig(
            name=f"{name}-{uuid.uuid4().hex[:6]}",
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0),
        ),
    )
    with environment(TRAIN_SWITCHES), ray_internals.train_without_cleaner():  # the driver cleans up
        return trainer.fit().return_value


def _run_in_worker(config: dict[str, Any]) -> object:
    torch.set_num_threads(config["threads"])
    return config["function"](get_device())


def _run_pack(pack: Pack, trial_actor: ActorHandle, device: torch.device) -> list[JobResult]:
    def send(job: Job, curve: Curve) -> None:
        # Not `ray.train.report`, which makes every worker wait for the controller.
        trial_actor.note_curve.remote(job.key, curve)

    jobs = pack.load_jobs()
    if refusal := refuse_unfit_worker(pack, jobs):
        raise JobEnded(refusal)
    watchdog = Watchdog(pack.store, pack.stall_seconds)
    try:
        return [run_pack(pack.store, [job], device, watchdog=watchdog, on_report=send)[0] for job in jobs]
    except Exception as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):  # a peer is gone
            raise
        raise JobEnded(result_of_error(error, crowded=len(jobs) > 1)) from None
