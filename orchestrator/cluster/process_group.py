"""Forming torch's process group for Ray Train, without the port that torch would open on every interface."""

import ipaddress
import os
import socket
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

_listening: list[dist.TCPStore] = []  # a store stops listening when nothing refers to it


def _open_rendezvous(file: str, timeout: timedelta) -> str | tuple[str, int]:
    """Where the workers meet: a port on the address that Ray uses or, on loopback, the file.

    A file serves there because torch asks the name server about every address that it connects to.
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


def _sees_gpu() -> bool:
    return torch.cuda.is_available()


def _join(backend: str, rendezvous: str | tuple[str, int], rank: int, size: int, timeout: timedelta) -> None:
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

    def on_start(self, worker_group: Any, config: "PrivateTorchConfig") -> None:
        timeout, size = timedelta(seconds=config.timeout_s), len(worker_group)
        file = f"{config.scratch}/rendezvous-{uuid.uuid4().hex}"
        rendezvous = worker_group.execute_single(0, _open_rendezvous, file, timeout)
        backend = config.backend
        # NCCL would fail here, where Train cannot tell the user why. The worker says it once it has started.
        if backend == "nccl" and not all(worker_group.execute(_sees_gpu)):
            backend = "gloo"
        arguments = [(backend, rendezvous, rank, size, timeout) for rank in range(size)]
        ray.get([worker_group.execute_single_async(rank, _join, *arguments[rank]) for rank in range(size)])


@dataclass
class PrivateTorchConfig(TorchConfig):
    scratch: str = ""  # a folder for the file at which workers on one machine meet

    @property
    def backend_cls(self) -> type[Backend]:
        return _PrivateBackend
