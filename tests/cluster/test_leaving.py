"""Ray's shutdown, while the thread that logs to MLflow is still at work."""

import sys

import pytest

# Tune leaves references in cycles, which are freed by whichever thread next sets off the collector.
# Here that happens at the worst moment: Ray's core has gone, and its Python side does not know yet.
SCRIPT = """
import gc, threading
from contextlib import ExitStack
from pathlib import Path

import ray
from ray._private.worker import global_worker

from orchestrator.cluster.session import OnRay

def allocate():
    return [[] for _ in range(5000)]

class SlowToShutDown:
    def __init__(self, core):
        self.core = core

    def __getattr__(self, name):
        return getattr(self.core, name)

    def shutdown_driver(self):
        self.core.shutdown_driver()
        cycle = [references.pop()]
        cycle.append(cycle)
        del cycle
        thread = threading.Thread(target=allocate)
        thread.start()
        thread.join()

with ExitStack() as stack:
    OnRay(stack, Path("log")).start()
    references = [ray.put(0)]
    global_worker.core_worker = SlowToShutDown(global_worker.core_worker)
print("survived, collecting:", gc.isenabled())
"""


@pytest.mark.slow
def test_the_driver_survives_it(machine):
    assert "survived, collecting: True" in machine.start([sys.executable, "-c", SCRIPT]).ended()
