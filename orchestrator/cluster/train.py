"""An image stage under Ray Train: the same job, in every worker of a process group."""

import uuid
from typing import Any

import torch
import torch.distributed as dist
from ray.actor import ActorHandle
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer, get_device

from orchestrator.cluster import ray_internals
from orchestrator.cluster.pack import Pack, refuse_unfit_worker, result_of_lost_worker
from orchestrator.cluster.process import environment
from orchestrator.cluster.process_group import PrivateTorchConfig
from orchestrator.core.records import Curve
from orchestrator.runner.jobs import Job, JobEnded, JobResult
from orchestrator.runner.watchdog import Watchdog
from orchestrator.runner.worker import result_of_error, run_pack

TRAIN_SWITCHES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # how soon Train sees that the workers have ended
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process a trial, whose notices we do not read
}


def run_on_train(pack: Pack, jobs: list[Job], trial_actor: ActorHandle) -> list[JobResult]:
    """Run the pack's jobs in turn. The first worker sends their curves to the actor's `note_curve`.

    Checkpoints go through the store, and the scheduler decides on retries. A pruned job ends its own loop:
    if Tune stopped it, Train's placement group would stay reserved.
    """
    resources = pack.resources
    trainer = TorchTrainer(
        _run_in_worker,
        train_loop_config={"pack": pack, "trial_actor": trial_actor},
        torch_config=PrivateTorchConfig(
            backend="nccl" if resources.gpus else "gloo", scratch=str(pack.scratch)
        ),
        scaling_config=ScalingConfig(
            num_workers=resources.workers,
            use_gpu=resources.gpus > 0,
            resources_per_worker={"CPU": resources.cpus, "GPU": resources.gpus},
        ),
        run_config=RunConfig(
            name=f"{jobs[0].key}-{uuid.uuid4().hex[:6]}",
            storage_path=str(pack.scratch),
            failure_config=FailureConfig(max_failures=0),
        ),
    )
    try:
        with environment(TRAIN_SWITCHES), ray_internals.train_without_cleaner():  # the driver cleans up
            return trainer.fit().return_value
    except WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, JobEnded):  # by the stage's own code, and not by a lost peer
                return [failure.result] * len(jobs)
        return [result_of_lost_worker(str(error))] * len(jobs)


def _run_in_worker(config: dict[str, Any]) -> list[JobResult]:
    pack: Pack = config["pack"]
    jobs = pack.load_jobs()
    if refusal := refuse_unfit_worker(pack, jobs):
        raise JobEnded(refusal)

    def send(job: Job, curve: Curve) -> None:
        # Not `ray.train.report`, which makes every worker wait for the controller.
        config["trial_actor"].note_curve.remote(job.key, curve)

    torch.set_num_threads(max(pack.resources.cpus, 1))
    torch.backends.cudnn.benchmark = True
    watchdog = Watchdog(pack.store, pack.stall_seconds)
    try:
        return [
            run_pack(pack.store, [job], get_device(), watchdog=watchdog, on_report=send)[0] for job in jobs
        ]
    except Exception as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):  # a peer is gone
            raise
        raise JobEnded(result_of_error(error, crowded=len(jobs) > 1)) from None
