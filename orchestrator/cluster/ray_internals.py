"""Every use of a name that Ray does not make public, each with its reason.

tests/cluster/test_ray_internals.py fails when one of them moves. Ray is imported inside the functions, so
that a finished study never loads it.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.core.store import redact

# The resource that only a cluster's head has. `ray.nodes()` marks the head in no other way.
HEAD_RESOURCE = "node:__internal_head__"
# Where Ray unpacks a job's --working-dir. No call tells this to a process that has not joined Ray.
WORKING_DIRS = "runtime_resources/working_dir_files"


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


@contextmanager
def init_without_side_effects() -> Iterator[None]:
    """For any `ray.init` of ours: it leaves signals and the environment alone, and records no credentials."""
    from ray._private import ray_constants, utils

    with (
        # Under `uv run`, Ray would build a second environment. It reads the public switch only on import.
        _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray's two handlers would exit without a word, and leave the lease and MLflow's runs open.
        _replaced(utils, "set_sigterm_handler", lambda handler: None),
        _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        # Ray logs and serves the command line, where a workspace's address may hold credentials.
        _replaced(utils, "get_entrypoint_name", lambda: redact(" ".join(sys.orig_argv))),
    ):
        yield


@contextmanager
def init_unseen(*, on_loopback: bool) -> Iterator[None]:
    """For the `ray.init` of a private Ray: it contacts nothing, and may listen on loopback alone."""
    from ray._private import ray_constants, services

    with (
        # Ray would listen on every interface. It reads the public switch only on import.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", not on_loopback),
        # Even without a dashboard this process starts, only to ask cloud metadata addresses who we are.
        _replaced(services, "start_api_server", lambda *_, **__: (None, None)),
    ):
        yield


def init_private(address: str | None, **resources: Any) -> None:
    """Start a new Ray at this address of the machine, or on loopback. No public argument names an address."""
    import ray

    with init_without_side_effects(), init_unseen(on_loopback=address is None):
        ray.init(address="local", include_dashboard=False, _node_ip_address=address, **resources)


def forget_token() -> None:
    """Ray reads its token, and whether to use one, once a process. We may use several Rays in turn."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def started_cluster_address() -> str | None:
    """The address that `ray start` noted here. The public "auto" might join any other Ray that runs here."""
    from ray._private.utils import read_ray_address

    return read_ray_address()


def is_deleted_with_job(path: Path) -> bool:
    """Whether the path is in the copy of a job's --working-dir."""
    return f"/{WORKING_DIRS}/" in path.resolve().as_posix()


@contextmanager
def tune_without_signals() -> Iterator[None]:
    """Tune would catch Ctrl-C and SIGUSR1, and end only its own run. No public switch spares SIGUSR1."""
    from ray.tune import tune

    with _replaced(tune, "_setup_signal_catching", threading.Event):
        yield


@contextmanager
def train_without_cleaner() -> Iterator[None]:
    """Train's cleaner of placement groups needs the dashboard, and else stalls every trial for 12 s."""
    from ray.train import UserCallback
    from ray.train.v2.api import data_parallel_trainer

    with _replaced(data_parallel_trainer, "PlacementGroupCleanerCallback", UserCallback):
        yield


def placement_groups(*, only_of_dead_actors: bool = False) -> list[Any]:
    """The groups that this driver and its actors hold.

    The public table does not say who made a group, and the state API needs the dashboard.
    """
    import ray
    from ray._private import state
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData
    from ray.util.placement_group import PlacementGroup

    def is_dead(actor: Any) -> bool:
        return not actor.is_nil() and state.actors(actor.hex()).get("State", "DEAD") == "DEAD"

    job, groups = ray.get_runtime_context().get_job_id(), []
    for entry in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(entry)
        if group.state == group.REMOVED or group.creator_job_id.hex() != job:
            continue
        if not only_of_dead_actors or is_dead(ray.ActorID(group.creator_actor_id)):
            groups.append(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
    return groups
