"""Dividing the hardware among jobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from orchestrator.core.errors import UserError

TRIALS_A_GPU = 8
MAX_CPUS_A_GPU = 8
MAX_DEFAULT_WORKERS = 4  # past this, the papers' batches are too small a share to pay for the traffic


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int

    @classmethod
    def having(cls, resources: Mapping[str, float]) -> Self:
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def autoscaled_workers(config: Mapping[str, Any]) -> list[Node]:
    """The largest set of workers that a launch config allows. A list of machines states no resources."""
    cap, workers = config.get("max_workers", 0), []
    for kind in config.get("available_node_types", {}).values():
        node = Node.having(kind.get("resources", {}))
        if node.cpus or node.gpus:
            workers += [node] * kind.get("max_workers", cap)  # Ray sets the head's to 0
    return sorted(workers, key=lambda node: (node.gpus, node.cpus), reverse=True)[:cap]


@dataclass(frozen=True)
class Resources:
    """What one job, or pack of jobs, runs on, and how many run at once."""

    workers: int
    cpus: int  # of each worker
    gpus: int
    slots: int
    pack: int = 1

    def __str__(self) -> str:
        unit = "GPU" if self.gpus else f"{self.cpus}-core worker"
        each = f"{self.workers} x {unit}" if self.workers > 1 else f"one {unit}"
        packs = f", in packs of up to {self.pack}" if self.pack > 1 else ""
        return f"{self.slots} at once, each on {each}{packs}"


@dataclass(frozen=True)
class Hardware:
    """Every node that there is or that an autoscaler may add. If any has a GPU, all work runs on GPUs."""

    nodes: tuple[Node, ...]

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    def __str__(self) -> str:
        return f"{_counted(self.cpus, 'core')} and {_counted(self.gpus, 'GPU') if self.gpus else 'no GPU'}"

    def _cpus_a_gpu(self) -> int:
        return min(MAX_CPUS_A_GPU, *(node.cpus // node.gpus for node in self.nodes if node.gpus))

    def for_features(self) -> Resources:
        """On CPUs a trial has one thread: rounding, and so a whole search, depends on the thread count."""
        if self.gpus:
            return Resources(1, self._cpus_a_gpu(), 1, self.gpus, TRIALS_A_GPU)
        if not self.cpus:
            raise UserError("The cluster has no cores to run on.")
        return Resources(1, 1, 0, self.cpus)

    def for_images(self, workers: int | None, side_by_side: int) -> Resources:
        """By default trials run side by side, and only the GPUs that this would leave idle join them."""
        available, unit = (self.gpus, "GPUs") if self.gpus else (self.cpus, "cores")
        if workers is None:
            workers = min(max(self.gpus // side_by_side, 1), MAX_DEFAULT_WORKERS)
        if workers > available:
            raise UserError(f"--workers {workers} needs {workers} {unit}, and there can be only {available}.")
        if self.gpus:
            return Resources(workers, self._cpus_a_gpu(), 1, self.gpus // workers)

        def room(cpus: int) -> int:
            return sum(node.cpus // cpus for node in self.nodes)

        cpus = max(
            each for each in range(1, max(node.cpus for node in self.nodes) + 1) if room(each) >= workers
        )
        return Resources(workers, cpus, 0, room(cpus) // workers)
