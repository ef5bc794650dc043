"""The benchmarks still run, and their two sides still learn the same. Nothing here judges speed."""

import subprocess
import sys

import pytest

from benchmarks import gpu_run
from benchmarks.workloads import StampedEncoder
from orchestrator.core.code.identity import code_of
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


def test_the_gpu_run_goes_on_after_a_failure_or_a_hang_and_keeps_what_they_said(tmp_path):
    def part(name, code, share=1.0):
        return gpu_run.Part(name, ["-c", code], share)

    todo = [
        part("first", "print('a reason'); raise SystemExit(1)"),
        part("second", "import time; time.sleep(600)", share=0.001),
        part("third", f"assert 'a reason' in open({str(tmp_path / 'summary.txt')!r}).read()"),
    ]
    assert not gpu_run.run_all(todo, 500, tmp_path)
    summary = (tmp_path / "summary.txt").read_text()
    assert summary.endswith("first: failed\nsecond: out of time\nthird: passed\n")
    assert not gpu_run.run_all(todo[:1], 1, tmp_path)
    assert "first: not run" in (tmp_path / "summary.txt").read_text()


def test_a_subclass_of_a_built_in_stage_is_not_taken_for_other_code():
    assert not code_of(StampedEncoder).differs_here()
