"""What a sweep makes of SLURM's variables and of a shared file system. These tests need no SLURM."""

import errno
import fcntl
import os
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from torch import nn

from orchestrator import Sweep
from orchestrator.cluster import slurm_signals
from orchestrator.cluster.choice import choose_compute
from orchestrator.core import allocation, lease, machine
from orchestrator.core.artifacts import find_artifact, write_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.options import Options
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from orchestrator.tracking.viewer import catch_up
from orchestrator.training.checkpoint import Checkpoint
from tests.cluster.harness import mlflow_runs
from tests.toys import toy_study


@pytest.fixture
def job(monkeypatch):
    """Puts this process on a compute node, with the given variables of SLURM."""

    def enter(**variables):
        monkeypatch.setenv("SLURMD_NODENAME", "ash")
        for name, value in {"JOB_ID": 7, "JOB_NODELIST": "ash", **variables}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


@pytest.mark.parametrize(
    ("variables", "cores", "megabytes"),
    [
        ({"JOB_CPUS_PER_NODE": "4(x2),2", "CPUS_ON_NODE": 2, "MEM_PER_CPU": 100}, 2, 200),
        ({"CPUS_ON_NODE": 4, "MEM_PER_NODE": 300}, 4, 300),
        ({"CPUS_ON_NODE": 4, "MEM_PER_GPU": 100, "GPUS_ON_NODE": 3}, 4, 300),
        ({"CPUS_ON_NODE": 6, "STEP_NUM_TASKS": 2, "CPUS_PER_TASK": 3, "MEM_PER_CPU": 100}, 3, 300),
    ],
)
def test_cores_and_memory_are_the_jobs_where_nothing_enforces_it(
    job, monkeypatch, tmp_path, variables, cores, megabytes
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "none")
    job(**variables)
    assert (machine.usable_cores(), machine.usable_memory()) == (cores, megabytes << 20)


def test_no_memory_limit_means_all_of_it(job):
    everything = machine.usable_memory()
    job(MEM_PER_NODE=0)
    assert machine.usable_memory() == everything


def choose(stack, workspace, **options):
    return choose_compute(Options("demo", workspace=workspace, **options), stack, None, [], print)


@pytest.mark.parametrize(
    ("variables", "options", "kind"),
    [
        ({"JOB_NUM_NODES": 2}, {}, "OnCluster"),
        ({"JOB_NUM_NODES": 1}, {}, "OnRay"),
        ({"JOB_NUM_NODES": 2, "STEP_NUM_NODES": 1}, {}, "OnRay"),
        ({"STEP_NUM_NODES": 2, "STEP_NUM_TASKS": 2, "PTY_PORT": 1}, {}, "OnCluster"),
        ({"JOB_NUM_NODES": 2, "STEP_NUM_TASKS": 2}, {"address": "local"}, "OnRay"),
        ({"JOB_NUM_NODES": 2, "STEP_NUM_TASKS": 2}, {"local": True}, "Compute"),
    ],
)
def test_the_allocation_and_the_flags_choose_where_to_run(job, tmp_path, variables, options, kind):
    job(**variables)
    with ExitStack() as stack:
        assert type(choose(stack, tmp_path, **options)).__name__ == kind


def test_missing_commands_of_slurm_are_named(job, tmp_path, monkeypatch):
    job(JOB_NUM_NODES=2)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"Cannot reach the job's nodes with scontrol"), ExitStack() as stack:
        choose(stack, tmp_path).hardware()


@pytest.mark.parametrize(
    ("resources", "given", "visible"), [("gpu:a100:4", None, ""), ("gpu:4", "2", "2"), ("(null)", None, None)]
)
def test_gpus_that_slurm_gave_to_others_are_hidden(job, tmp_path, monkeypatch, resources, given, visible):
    (tmp_path / "sinfo").write_text(f"#!/bin/sh\necho '{resources}'\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if given:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    job()
    with slurm_signals.job_environment():
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


def test_a_stage_saves_once_shortly_before_the_time_limit(job, tmp_path, monkeypatch):
    now = 1_000_000
    monkeypatch.setattr(time, "time", lambda: now)
    job(JOB_END_TIME=now + allocation.SECONDS_BEFORE_LIMIT + 5)
    checkpoint = Checkpoint(Store(tmp_path), "key")
    assert not checkpoint.is_due(at_milestone=False)
    now += 6
    assert checkpoint.is_due(at_milestone=False)
    checkpoint.save(nn.Linear(1, 1), [], {})
    assert not checkpoint.is_due(at_milestone=False)


def test_a_script_that_finishes_its_sweep_after_a_signal_still_stops(tmp_path):
    with pytest.raises(SystemExit) as stop, slurm_signals.saving_before_stop(tmp_path / "stop"):
        signal.raise_signal(signal.SIGUSR2)
        (tmp_path / "went on").touch()
    assert stop.value.code == 128 + signal.SIGUSR2
    assert {file.name for file in tmp_path.iterdir()} == {"stop", "went on"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.5)
    return StudyFolder(Store(tmp_path), "study", "version")


def no_locks(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize(
    ("flock", "host"),
    [(lambda *_: None, "elm"), (no_locks, "elm"), (no_locks, socket.gethostname())],
    ids=["node-local locks", "no locks", "no locks, same node"],
)
def test_a_second_driver_is_refused_without_the_help_of_locks(folder, monkeypatch, flock, host):
    monkeypatch.setattr(fcntl, "flock", flock)
    first = Lease(folder)
    with first.held():
        holder = {"host": "ash"} if host == "elm" else {}
        write = StudyFolder.write  # the first driver's heartbeats come from its own node
        monkeypatch.setattr(StudyFolder, "write", lambda self, name, value: write(self, name, value | holder))
        folder.write("lease", folder.read("lease"))
        assert Lease(folder).is_held()
        with pytest.raises(UserError, match="Another sweep"), Lease(folder).held():
            pass
        first.check()
    with Lease(folder).held():
        assert folder.read("lease")["pid"] == os.getpid()


def test_a_requeued_job_takes_over_at_once_even_from_a_node_that_keeps_its_lock(folder, job, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 3600)  # so any wait for the first would never end
    job()
    with ExitStack() as first:
        first.enter_context(Lease(folder).held())
        job(JOB_ID=8, RESTART_COUNT=1)
        with pytest.raises(UserError, match="Another sweep"), Lease(folder).held():
            pass
        job(RESTART_COUNT=1)
        with Lease(folder).held():
            first.close()
            assert folder.read("lease")["restarts"] == 1


def test_the_ui_logs_a_study_that_a_job_is_still_running(job, toy_data, workspace):
    job()
    result = Sweep(toy_study(trials=2, seeds=1), toy_data, workspace=workspace, local=True).run()
    assert not mlflow_runs(result.tracking_uri)
    (folder,) = StudyFolder.all(Store(workspace))
    with Lease(folder).held():
        catch_up(Store(workspace), pytest.fail)
    assert len(mlflow_runs(result.tracking_uri)) == len(list(folder.runs())) + 1


def test_a_job_logs_to_a_store_that_the_user_names(job, toy_data, workspace, new_workspace, monkeypatch):
    job()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{new_workspace('other')}/mlflow.db")
    Sweep(toy_study(trials=2, seeds=1), toy_data, workspace=workspace, local=True).run()
    assert {run.info.status for run in mlflow_runs(uri)} == {"FINISHED"}


def test_an_artifact_from_another_node_is_found_although_nfs_remembers_it_as_missing(tmp_path, monkeypatch):
    stale, read, scandir = {tmp_path / "artifacts", tmp_path / "artifacts/key"}, Store.read, os.scandir
    write_artifact(Store(tmp_path), "key", [("file", b"content")])
    with monkeypatch.context() as nfs:
        nfs.setattr(Store, "read", lambda self, name: None if stale else read(self, name))
        nfs.setattr(os, "scandir", lambda path: stale.discard(Path(path)) or scandir(path))
        assert find_artifact(Store(tmp_path), "key").files == {"file": 7}
