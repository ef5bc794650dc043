"""Running on a cluster, or on a Ray that the user has initialised."""

import os
import socket
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch

from orchestrator.cluster import ray_internals
from orchestrator.cluster.resources import Hardware, Node, Resources, autoscaled_workers
from orchestrator.cluster.session import MALLOC_SWITCHES, OnRay, leave_ray
from orchestrator.cluster.tasks import call_on_ray, options_to_reserve, options_to_run_on, submit, wait_for
from orchestrator.core.errors import UserError
from orchestrator.core.store import StorageError, Store, redact

T = TypeVar("T")

LAUNCH_CONFIG = "~/ray_bootstrap_config.yaml"  # which `ray up` leaves on the head
SECONDS_TO_CONNECT = 10


def cluster_address(given: str | None) -> str | None:
    """The Ray to use, or None for a private one.

    Unasked, that is the Ray that this process is connected to, or on the head of a `ray up` its cluster.
    """
    if connected := _connected_address():
        if given not in (None, "auto", connected):
            raise UserError(
                f"This process is connected to the Ray at {connected}, so it cannot use another. "
                "Leave out the address, or call ray.shutdown() first."
            )
        return connected
    address = given or os.environ.get("RAY_ADDRESS")
    if not address and _launch_file():
        address = ray_internals.started_cluster_address()
    return None if address == "local" else address or None


def _connected_address() -> str | None:
    """The address of the Ray that the user has initialised in this process, if there is one."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    if ray.util.client.ray.is_connected():
        raise UserError(
            "A sweep cannot run through Ray Client (ray://). Run it on a node of the cluster, "
            "or with `ray job submit`."
        )
    return ray.get_runtime_context().gcs_address


class OnCluster(OnRay):
    """A Ray of several nodes, which `connect` joins or starts."""

    def __init__(
        self,
        connect: Callable[[], None],
        on_status: Callable[[str], None],
        stack: ExitStack,
        log: Path,
        user_modules: Sequence[ModuleType] = (),
    ) -> None:
        super().__init__(stack, log, user_modules)
        self._connect_to_cluster, self._on_status = connect, on_status

    def hardware(self) -> Hardware:
        """With an autoscaler, the head and the most workers that it may add."""
        self.start()
        import ray

        nodes = [node for node in ray.nodes() if node["Alive"]]
        heads = [node for node in nodes if ray_internals.HEAD_RESOURCE in node["Resources"]]
        task = submit(_launch_config, **options_to_run_on(heads[0]["NodeID"]))
        workers = autoscaled_workers(wait_for(task, self._on_status))
        self._may_grow = bool(workers)
        return Hardware(
            (*(Node.having(node["Resources"]) for node in (heads if workers else nodes)), *workers)
        )

    def check_workspace(self, store: Store, resources: Resources) -> None:
        import ray

        name, kind = f"probes/{uuid.uuid4().hex}", "GPU" if resources.gpus else "CPU"
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(kind)]
        places = [options_to_run_on(node["NodeID"]) for node in nodes]
        store.write(name, b"")
        try:
            look = partial(_check_access, store, name)
            for task in [submit(look, **place) for place in places or [options_to_reserve(resources)]]:
                wait_for(task, self._on_status)
        finally:
            store.delete(name)

    def call(self, function: Callable[[torch.device], T], resources: Resources) -> T:
        return call_on_ray(function, resources, self.start(), self._on_status)

    def _connect(self) -> None:
        self._connect_to_cluster()


def join_cluster(stack: ExitStack, address: str) -> None:
    """Join the cluster until the stack closes. A connection that the user has made stays as it is."""
    import ray

    if ray.is_initialized():
        return
    # `ray.init` refuses a variable that `ray job submit` has set too, and those are in our environment.
    variables = {name: value for name, value in MALLOC_SWITCHES.items() if name not in os.environ}
    stack.callback(leave_ray)
    try:
        if address != "auto":
            # Ray itself would retry for minutes.
            socket.create_connection(_host_and_port(address), SECONDS_TO_CONNECT).close()
        with ray_internals.init_without_side_effects():
            ray.init(address=address, runtime_env={"env_vars": variables})
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the Ray cluster at {address}: {error}\n"
            "Run this on one of its nodes, or add --address local to use this machine alone."
        ) from None


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or set(host) & set("/@") or not port.isdecimal() or int(port) > 65535:
        raise UserError(
            f"--address takes HOST:PORT of a cluster's head, auto or local, not {redact(address)}."
        )
    return host.strip("[]"), int(port)


def _launch_config() -> dict[str, Any]:
    """The file that `ray up` was given, since no call of Ray tells what its autoscaler may add."""
    import yaml

    file = _launch_file()
    return yaml.safe_load(file.read_text()) if file else {}


def _launch_file() -> Path | None:
    file = os.path.expanduser(LAUNCH_CONFIG)  # noqa: PTH111 - pathlib raises for a user without a home
    return Path(file) if os.access(file, os.R_OK) else None


def _check_access(store: Store, name: str) -> None:
    """Raise UserError unless this node sees the file that the driver wrote, and can write beside it."""
    store = Store(store.address)  # a new one does not wait for a server that this node has never reached
    try:
        if store.size(name) is None:
            raise StorageError("what it has at that path is not the same folder.")
        own = f"{name}-{uuid.uuid4().hex}"
        store.write(own, b"")
        store.delete(own)
    except StorageError as error:
        raise UserError(
            f"The node {socket.gethostname()} cannot use the workspace {store}: {error}\n"
            "Give --workspace a folder that all nodes share, or an s3:// address that all may write to."
        ) from None
