"""Sweeps in the jobs of a real SLURM, submitted as docs/slurm.md says."""

import os

import pytest

from tests.cluster.slurm_lab import SlurmLab

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]


@pytest.fixture
def lab(machine):
    lab = SlurmLab(machine)
    yield lab
    lab.close()


def test_try(lab, machine):
    job = lab.submit(lab.sweep("--workers", "2"), "--nodes=2")
    print(lab.ended(job))
    print({(e["host"], e["rank"]) for e in machine.watch.steps()}, lab.job_processes())
