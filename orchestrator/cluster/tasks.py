"""Single calls on a Ray's nodes, for what is not a job: checks and timings.

Ray is imported inside the functions, so that a finished study never loads it.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from orchestrator.cluster.compute import call_here
from orchestrator.cluster.resources import Node, Resources
from orchestrator.core.errors import UserError

T = TypeVar("T")

SECONDS_OF_SILENCE, SECONDS_FOR_ALL_NODES = 30, 120


def call_on_ray(
    function: Callable[[torch.device], T],
    resources: Resources,
    scratch: Path,
    on_status: Callable[[str], None],
) -> T:
    """Run `function` in one worker, or under Ray Train in several."""
    import ray

    if resources.workers == 1:
        task = submit(partial(call_here, function, resources), **options_to_reserve(resources))
    else:
        # In a task, since Train takes over Ctrl-C in the process that starts it.
        on_train = partial(_call_on_train, ray.cloudpickle.dumps(function), resources, scratch)
        task = submit(on_train, **options_to_run_on(ray.get_runtime_context().get_node_id()))
    return wait_for(task, on_status)


def call_on_nodes(function: Callable[[int], T], on_status: Callable[[str], None]) -> list[T]:
    """Run `function` on each node that is up, with all its GPUs reserved. It is given their number."""
    import ray

    gpus = {node["NodeID"]: Node.having(node["Resources"]).gpus for node in ray.nodes() if node["Alive"]}
    tasks = [
        submit(partial(function, count), num_gpus=count, **options_to_run_on(node))
        for node, count in gpus.items()
    ]
    _, waiting = ray.wait(tasks, num_returns=len(tasks), timeout=SECONDS_FOR_ALL_NODES)
    if waiting:
        for task in waiting:
            ray.cancel(task)
        raise UserError(
            f"{len(waiting)} of {len(tasks)} nodes did not answer within {SECONDS_FOR_ALL_NODES} s. "
            "Their GPUs may be in use, which `ray status` shows."
        )
    return [wait_for(task, on_status) for task in tasks]


def submit(function: Callable[[], object], **options: Any) -> Any:
    """Start a task. One that has a GPU ends its process afterwards, which alone frees all of its memory."""
    import ray

    remote = ray.remote(max_calls=1 if options.get("num_gpus") else 0)(_call_pickled)
    return remote.options(**options).remote(ray.cloudpickle.dumps(function))


def wait_for(task: Any, on_status: Callable[[str], None]) -> Any:
    """The task's result. Its exception is raised as it was in the worker."""
    import ray

    if not ray.wait([task], timeout=SECONDS_OF_SILENCE)[0]:
        on_status("Waiting for a worker; `ray status` shows those that are starting")
    try:
        return ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RaySystemError as error:
        raise UserError(f"A node of the cluster cannot run this project: {error}") from None


def options_to_reserve(resources: Resources) -> dict[str, Any]:
    """One core is enough for a short call, and may be free where a job's many are not."""
    return {"num_cpus": min(resources.cpus, 1), "num_gpus": resources.gpus}


def options_to_run_on(node_id: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Soft, since the node may be pre-empted at this very moment.
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True)}


def _call_pickled(function: bytes, *arguments: object) -> object:
    from orchestrator.cluster.pack import unpickle

    return unpickle(function)(*arguments)


def _call_on_train(function: bytes, resources: Resources, scratch: Path) -> object:
    from orchestrator.cluster.train import call_on_train

    return call_on_train(partial(_call_pickled, function), resources, scratch, "timing")
