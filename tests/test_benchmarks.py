"""The benchmarks still run, and their two sides still learn the same. Nothing here judges speed."""

import subprocess
import sys

import pytest

from orchestrator.core.index import ROOT

SHRUNK = {
    "trivial": "--trials 12",
    "dsen": "--scale 0.02 --trials 4",
    "cocoa": "--scale 0.02 --trials 4",
    "resnet50": "--scale 0.05",
    "cumix": "--scale 0.05",
    "resnet101": "--scale 0.05",
    "extraction": "--scale 0.15",
}


@pytest.mark.slow
@pytest.mark.parametrize("workload", SHRUNK)
def test_both_sides_of_a_workload_agree(workload):
    command = [sys.executable, "-m", "benchmarks.speed", workload, *SHRUNK[workload].split()]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert "quality is equal" in ran.stdout, ran.stdout + ran.stderr[-3000:]
