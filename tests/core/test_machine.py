"""Limits from control groups, and a home folder that cannot be written."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from orchestrator.cluster.resources import Hardware, Node
from orchestrator.core import machine
from orchestrator.core.store import cache_folder

GIB = 1 << 30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out the control groups of a machine with 64 cores and 256 GiB."""
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))

    def lay_out(own, files):
        machine.OWN_CGROUPS.write_text(own)
        for name, text in files.items():
            (machine.CGROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (machine.CGROUPS / name).write_text(f"{text}\n")

    return lay_out


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "800000 100000", "job/step/cpu.max": "200000 50000"}, 4),
        ("0::/mine", {"mine/cpu.max": "max 100000", "other/cpu.max": "100000 100000"}, 64),
        ("2:cpu,cpuacct:/", version_1("cpu", -1), 64),
        ("2:cpu,cpuacct:/docker/abc", version_1("cpu", 400_000), 4),
        ("2:cpu:/docker/abc/inner", version_1("cpu", 400_000) | version_1("cpu/inner", 200_000), 2),
        ("3:cpuset:/job\n2:cpu:/\n0::/", version_1("cpu/job", 100_000), 64),
    ],
)
def test_the_tightest_quota_counts(cgroups, own, files, cores):
    cgroups(own, files)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("own", "files", "gibibytes"),
    [
        ("0::/", {"memory.max": "max"}, 256),
        ("0::/job/step", {"job/memory.max": 4 * GIB, "job/step/memory.max": "max"}, 4),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 256),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2 * GIB}, 2),
    ],
)
def test_the_tightest_memory_limit_counts(cgroups, own, files, gibibytes):
    cgroups(own, files)
    assert machine.usable_memory() == gibibytes * GIB


def test_a_system_without_control_groups_has_the_whole_machine(cgroups):
    assert (machine.usable_cores(), machine.usable_memory()) == (64, 256 * GIB)


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (Node(1, 0), "1 core and no GPU"),
        (Node(2, 1), "2 cores and 1 GPU"),
        (Node(8, 2), "8 cores and 2 GPUs"),
    ],
)
def test_hardware_is_counted_in_words(node, text):
    assert str(Hardware((node,))) == text


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path / "home")}, clear=True):
        yield tmp_path / "home"


def test_a_writable_home_is_left_alone(home):
    home.mkdir()
    before = dict(os.environ)
    machine.stand_in_for_home()
    assert dict(os.environ) == before


def test_a_missing_home_gets_a_private_stand_in(home):
    machine.stand_in_for_home()
    assert Path.home().parent == home.parent
    assert Path.home().stat().st_mode & 0o777 == 0o700


def test_a_read_only_home_keeps_its_models_and_loses_its_caches(home, monkeypatch):
    (home / ".cache/huggingface").mkdir(parents=True)
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK and access(path, mode))
    machine.stand_in_for_home()
    assert (Path.home(), Path(os.environ["HF_HOME"])) == (home, home / ".cache/huggingface")
    assert not cache_folder().is_relative_to(home)
    assert not Path(os.environ["MPLCONFIGDIR"]).is_relative_to(home)
