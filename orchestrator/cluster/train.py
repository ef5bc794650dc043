"""An image stage under Ray Train: the same job, in every worker of a process group."""

import ipaddress
import os
import socket
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api import data_parallel_trainer

from orchestrator.cluster.parcel import Parcel, refuse_other_code
from orchestrator.cluster.resources import Resources
from orchestrator.cluster.tune import loss_of
from orchestrator.core.store import Store
from orchestrator.runner.jobs import Job, JobResult
from orchestrator.runner.watchdog import Watchdog
from orchestrator.runner.worker import result_of_error, run_pack

Rendezvous = str | tuple[str, int]  # a file, or an address and port
_listening: list[dist.TCPStore] = []


class StageError(Exception):
    """A stage's own code failed, and not its peers. It carries the Outcome to report."""


def _open_rendezvous(file: str, timeout: timedelta) -> Rendezvous:
    """torch's own store listens on every interface. This one listens only where Ray does.

    On a single machine it is a file, as torch asks the name server about every address that it connects to.
    """
    address = ray.util.get_node_ip_address()
    if ipaddress.ip_address(address).is_loopback:
        return file
    server = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = server.getsockname()[1]
    store = dist.TCPStore(
        address,
        port,
        is_master=True,
        timeout=timeout,
        wait_for_workers=False,
        master_listen_fd=server.detach(),
    )
    _listening.append(store)
    return address, port


def _join(backend: str, rendezvous: Rendezvous, rank: int, size: int, timeout: timedelta) -> None:
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    store: dist.Store
    if isinstance(rendezvous, str):
        store = dist.FileStore(rendezvous, size)
    else:
        store = dist.TCPStore(*rendezvous, timeout=timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)


class _PrivateBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, config: "_PrivateConfig") -> None:
        timeout, size = timedelta(seconds=config.timeout_s), len(worker_group)
        file = f"{config.scratch}/rendezvous-{uuid.uuid4().hex}"
        rendezvous = worker_group.execute_single(0, _open_rendezvous, file, timeout)
        arguments = [(config.backend, rendezvous, rank, size, timeout) for rank in range(size)]
        ray.get([worker_group.execute_single_async(rank, _join, *arguments[rank]) for rank in range(size)])


@dataclass
class _PrivateConfig(TorchConfig):
    scratch: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _PrivateBackend


def _work(config: dict[str, Parcel]) -> list[JobResult]:
    store, jobs, resources, stall_seconds = config["jobs"].open()
    if refusal := refuse_other_code(jobs):
        raise StageError(refusal)
    torch.set_num_threads(max(resources.cpus, 1))
    torch.backends.cudnn.benchmark = True
    try:
        return [
            run_pack(store, [job], get_device(), watchdog=Watchdog(store, stall_seconds))[0] for job in jobs
        ]
    except Exception as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):  # a peer is gone
            raise
        raise StageError(result_of_error(error, crowded=len(jobs) > 1)) from None


def run_on_train(
    store: Store, jobs: list[Job], resources: Resources, scratch: Path, stall_seconds: float
) -> list[JobResult]:
    """The jobs run in turn. Checkpoints go through the store, and the scheduler decides on retries.

    A pruned trial ends its own loop: if Tune stopped it, Train's placement group would leak.
    """
    trainer = TorchTrainer(
        _work,
        train_loop_config={"jobs": Parcel((store, jobs, resources, stall_seconds))},
        torch_config=_PrivateConfig(scratch=str(scratch)),
        scaling_config=ScalingConfig(
            num_workers=resources.workers,
            use_gpu=resources.gpus > 0,
            resources_per_worker={"CPU": resources.cpus, "GPU": resources.gpus},
        ),
        run_config=RunConfig(
            name=f"{jobs[0].key}-{uuid.uuid4().hex[:6]}",
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=0),
        ),
    )
    try:
        # Train's cleaner needs the dashboard, and else stalls every trial for 12 s. The driver cleans up.
        with mock.patch.object(data_parallel_trainer, "PlacementGroupCleanerCallback", ControllerCallback):
            return trainer.fit().return_value
    except WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, StageError):
                return [failure.args[0]] * len(jobs)
        return [loss_of(str(error))] * len(jobs)
