"""Dividing the hardware among jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from orchestrator.core.errors import UserError

TRIALS_A_GPU = 8
MAX_CPUS_A_GPU = 8
SECONDS_TO_PLACE = 20  # after which a job's resources count as not to be had
WORKERS_TO_TRY = (2, 4)  # with more, the papers' batches are too small a share to pay for the traffic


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
    on_one_node: bool = False  # whether a job's several workers must be on the same machine

    def __str__(self) -> str:
        packs = f", in packs of up to {self.pack}" if self.pack > 1 else ""
        return f"{self.slots} at once, each on {self.of_one_job}{packs}"

    @property
    def of_one_job(self) -> str:
        unit = "GPU" if self.gpus else f"{self.cpus}-core worker"
        if self.workers == 1:
            return f"one {unit}"
        return f"{self.workers} x {unit}" + (" of one node" if self.on_one_node else "")

    def reduced_to(self, free: Node) -> Self:
        """Less for a job that could not be placed, given all that is `free`. With nothing free, no change."""
        units = free.gpus if self.gpus else free.cpus
        if not units:
            return self
        workers = min(self.workers, units)
        cpus = min(self.cpus, free.cpus // workers)
        if (workers, cpus) == (self.workers, self.cpus):  # there is enough, but spread over the nodes
            workers, cpus = max(workers // 2, 1), min(max(cpus // 2, 1), cpus)
        return replace(self, workers=workers, cpus=cpus)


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

    def for_images(self, workers: int) -> Resources:
        """GPU workers span nodes only if no node has so many GPUs."""
        available, unit = (self.gpus, "GPUs") if self.gpus else (self.cpus, "cores")
        if workers > available:
            raise UserError(f"--workers {workers} needs {workers} {unit}, and there can be only {available}.")
        if self.gpus:
            within_nodes = sum(node.gpus // workers for node in self.nodes)
            slots = within_nodes or self.gpus // workers
            return Resources(workers, self._cpus_a_gpu(), 1, slots, on_one_node=within_nodes > 0)

        def room(cpus: int) -> int:
            return sum(node.cpus // cpus for node in self.nodes)

        cpus = max(
            each for each in range(1, max(node.cpus for node in self.nodes) + 1) if room(each) >= workers
        )
        return Resources(workers, cpus, 0, room(cpus) // workers)

    def with_idle_gpus(self, jobs_at_once: int) -> list[Resources]:
        """The ways to give a job several GPUs of one node, without making any of so many jobs wait."""
        ways = [self.for_images(workers) for workers in WORKERS_TO_TRY if workers <= self.gpus]
        return [each for each in ways if each.on_one_node and each.slots >= jobs_at_once]
