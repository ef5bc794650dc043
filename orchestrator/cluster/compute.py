"""Where jobs run: in this process, or on Ray."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from orchestrator.cluster.resources import Hardware, Node, Resources
from orchestrator.core.machine import usable_cores
from orchestrator.core.store import Store
from orchestrator.runner.debugging import is_under_debugger
from orchestrator.runner.jobs import JobKind
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.watchdog import Watchdog
from orchestrator.runner.worker import run_pack
from orchestrator.training.device import Lane, assigned_device, default_device, threads
from orchestrator.training.gpu_check import count_gpus

T = TypeVar("T")


def this_machine() -> Node:
    return Node(usable_cores(), count_gpus())


def call_here(function: Callable[[torch.device], T], resources: Resources) -> T:
    device = assigned_device(resources.gpus)
    with threads(max(resources.cpus, 1)), torch.random.fork_rng([]), Lane(device).active():
        return function(device)


class Compute:
    """A place where jobs run. This one is this process, so that a debugger works; the others use Ray."""

    def __init__(self, *, debug: bool = False) -> None:
        self._debug = debug or is_under_debugger()

    def hardware(self) -> Hardware:
        machine = this_machine()
        return Hardware((Node(machine.cpus, min(machine.gpus, 1)),))

    def check_workspace(self, store: Store, resources: Resources) -> None:
        """Raise UserError if workers on other machines cannot read and write the workspace."""

    def call(self, function: Callable[[torch.device], T], resources: Resources) -> T:
        """Run `function` once in each worker of these resources, and give the first one's result."""
        return call_here(function, resources)

    def call_on_every_node(self, function: Callable[[int], T], on_status: Callable[[str], None]) -> list[T]:
        """Run `function` on each node that is up. It is given the number of GPUs there, and may use them."""
        return [function(self.hardware().gpus)]

    def drain(self, scheduler: Scheduler, kind: JobKind, resources: Resources) -> None:
        """Run jobs of one kind until none is waiting or running."""
        store, device = scheduler.store, default_device()
        watchdog = Watchdog(store, scheduler.stall_seconds, scheduler.report_stall)
        run = partial(run_pack, store, watchdog=watchdog, on_report=scheduler.report, debug=self._debug)
        with threads(resources.cpus):
            while pack := scheduler.take(kind, resources.pack):
                scheduler.finish(pack, run(pack, device))
