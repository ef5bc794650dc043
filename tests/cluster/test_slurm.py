"""Sweeps in the jobs of a real SLURM, submitted as docs/slurm.md says."""

import json
import os
import sys
from collections import Counter

import pytest

from orchestrator.core.store import Store
from orchestrator.tracking.viewer import catch_up
from tests.cluster.harness import files_holding, mlflow_runs, wait_for
from tests.cluster.slurm_lab import NODES, SlurmLab

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]


@pytest.fixture
def lab(machine):
    lab = SlurmLab(machine)
    yield lab
    lab.close()


def assert_nothing_is_left(lab):
    wait_for(lambda: not lab.job_processes(), 30)
    assert not list(lab.folder.glob("*/tmp/zsl*"))


def saving_step_seven(lab, job, stop, *, workers, stop_files):
    """Calls `stop` while the first stage is in its step 7. Returns once it waits in step 8."""
    watch = lab.laptop.watch
    lab.until(job, lambda: len(watch.held()) == workers)
    pause = watch.pause(8)
    stop()
    wait_for(lambda: len(lab.stop_files()) == stop_files, 60)
    watch.release()
    wait_for(lambda: [event["step"] for event in watch.steps()].count(8) == workers, 60)
    return pause


def saved_steps(machine):
    files = machine.workspace.glob("progress/fit-*.json")
    return {round(12 * json.loads(file.read_text())) for file in files}


def test_ray_train_on_two_nodes_saves_when_it_is_requeued_and_then_continues(lab, machine):
    machine.watch.hold(1)
    job = lab.submit(lab.sweep("--workers", "2"), "--nodes=2")

    pause = saving_step_seven(
        lab, job, lambda: lab.ask("scontrol", "requeuehold", job), workers=2, stop_files=3
    )
    lab.ended(job, "PENDING")
    lab.until(job, lambda: "run the same command again" in lab.said(job))
    assert_nothing_is_left(lab)
    assert saved_steps(machine) == {8}  # the last report was after 6
    pause.unlink()
    lab.release(job)

    assert lab.result(job)["trials"] == {"complete": 1, "failed": 0, "pruned": 0}
    steps = machine.watch.steps()
    assert {event["host"] for event in steps} == set(NODES)
    # A trial and a final run, of which only the step that was cut short ran again.
    counts = Counter(event["step"] for event in steps if event["rank"] == 1)
    assert counts == {step: 3 if step == 8 else 2 for step in range(12)}
    assert_nothing_is_left(lab)
    assert lab.packets_for_outside() == 0
    lab.ask("srun", "bash", "-c", "echo > /dev/udp/198.51.100.1/9")  # the count does see one
    assert lab.packets_for_outside() == 1


@pytest.mark.parametrize("flags", [(), ("--local",)], ids=["private ray", "one process"])
def test_a_job_on_one_node_continues_on_another(lab, machine, unbroken, flags):
    machine.watch.hold(1)
    job = lab.submit("exec " + lab.sweep("--frozen", *flags))

    pause = saving_step_seven(
        lab, job, lambda: lab.ask("scontrol", "requeuehold", job), workers=1, stop_files=1
    )
    assert "run the same command again" in lab.ended(job, "PENDING")
    assert_nothing_is_left(lab)
    assert saved_steps(machine) == {8}
    earlier = machine.watch.steps()
    cut_short = earlier[-1]
    pause.unlink()
    lab.ask("scontrol", "update", f"JobId={job}", f"ExcNodeList={cut_short['host']}")
    lab.release(job)

    result, later = lab.result(job), machine.watch.steps()[len(earlier) :]
    assert flags or "on 1 core and no GPU" in lab.said(job)  # of the node's two
    assert {event["host"] for event in later} == set(NODES) - {cut_short["host"]}
    assert next(event["step"] for event in later if event["job"] == cut_short["job"]) == 8
    assert result["trials"] == {"complete": 6, "failed": 0, "pruned": 0}
    assert result["test"] == unbroken(frozen=True)["test"]


ASK_FOR_NODES = """
import sys
from ray._raylet import GcsClient
print(len(GcsClient(sys.argv[1]).get_all_node_info()), "nodes")
"""


def test_two_jobs_share_their_nodes_and_a_workspace_but_not_their_ray(lab, machine):
    watch = machine.watch
    watch.hold(1)
    jobs = [
        lab.submit(
            lab.sweep("--frozen", "--trials", "2", "--set", f"fit.batch_size={size}"),
            "--nodes=2",
            RAY_AUTH_MODE="disabled",
        )
        for size in (8, 16)
    ]
    lab.until(jobs[1], lambda: len(watch.held()) == 4)
    assert Counter(event["host"] for event in watch.held()) == dict.fromkeys(NODES, 2)

    tasks = [each for each in machine.processes("slurm_node") if each.name() != "srun"]
    tokens = {task.cmdline()[-1]: task.environ()["RAY_AUTH_TOKEN"] for task in tasks}  # by the head's address
    (address, own), (_, other) = tokens.items()
    assert not [each for each in machine.processes() if own in " ".join(each.cmdline())]
    assert not files_holding(own, machine.folder, machine.temporary)
    assert [folder.stat().st_mode & 0o077 for folder in lab.folder.glob("*/tmp/zsl*")] == [0] * 6

    def ask(**env):
        return lab.start(sys.executable, "-c", ASK_FOR_NODES, address, **env)

    clients = ask(RAY_AUTH_TOKEN=own), ask(RAY_AUTH_TOKEN=other), ask(RAY_AUTH_MODE="disabled")
    assert "3 nodes" in clients[0].ended()
    for client in clients[1:]:
        assert "AuthenticationError" in client.ended(1)

    watch.release()
    assert [lab.result(job)["trials"]["complete"] for job in jobs] == [2, 2]
    assert_nothing_is_left(lab)
    assert not mlflow_runs(machine.database)
    catch_up(Store(machine.workspace), pytest.fail)
    assert Counter(run.info.status for run in mlflow_runs(machine.database)) == {"FINISHED": 2 * (2 + 1 + 1)}


def kill_the_batch_step(lab):
    """As SLURM does where it signals only a step's first process: the shell dies, and the rest is killed."""
    (shell,) = [each for each in lab.laptop.processes("slurm_script") if each.name() == "slurm_script"]
    for task in lab.laptop.processes("slurm_node"):
        if task.name() != "srun":
            task.terminate()
    for process in [shell, *shell.children(recursive=True)]:
        process.kill()


@pytest.mark.parametrize("way", ["warning to the steps", "warning to the driver"])
def test_the_nodes_save_whoever_is_warned(lab, machine, way):
    machine.watch.hold(1)
    sweep = lab.sweep("--frozen", "--trials", "1")
    job = lab.submit(f"exec {sweep}", "--nodes=2")
    stop, stop_files = {
        "warning to the steps": (lambda: lab.ask("scancel", "--signal=USR1", job), 2),
        "warning to the driver": (lambda: lab.ask("scancel", "--batch", "--signal=USR1", job), 3),
    }[way]

    saving_step_seven(lab, job, stop, workers=1, stop_files=stop_files)
    said = lab.ended(job, "FAILED")
    assert "Stopped. Finished work is stored" in said
    assert saved_steps(machine) == {8}
    assert not list(machine.workspace.glob("studies/**/*.told.json"))
    wait_for(lambda: not lab.job_processes(), 30)


def test_a_driver_that_is_killed_with_its_shell_leaves_nothing_and_blames_no_trial(lab, machine):
    machine.watch.hold(1)
    job = lab.submit(lab.sweep("--frozen", "--trials", "1"), "--nodes=2")
    lab.until(job, machine.watch.held)
    kill_the_batch_step(lab)

    lab.ended(job, "FAILED")
    assert not list(machine.workspace.glob("studies/**/*.told.json"))
    wait_for(lambda: not lab.job_processes(), 30)


def test_the_death_of_ray_on_a_node_ends_the_job_with_its_cause(lab, machine):
    machine.watch.hold(1)
    job = lab.submit(lab.sweep("--frozen"), "--nodes=2")
    lab.until(job, machine.watch.held)
    on_elm = machine.processes(f"node_ip_address={NODES['elm']}")
    next(each for each in on_elm if each.name() == "raylet").kill()

    assert "error: Ray has ended on a node" in lab.ended(job, "FAILED")
    assert files_holding("Ray ended on elm", machine.workspace / "logs")
    assert not list(machine.workspace.glob("studies/**/*.told.json"))


def test_several_copies_from_srun_are_refused(lab):
    job = lab.submit("srun " + lab.sweep("--frozen"), "--nodes=2")
    assert "error: srun has started 2 copies" in lab.ended(job, "FAILED")


SHOW_NODES = """
import json, os, socket
from contextlib import ExitStack
from pathlib import Path
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from orchestrator.cluster.choice import choose_compute
from orchestrator.core.machine import usable_memory
from orchestrator.core.options import Options

@ray.remote(num_cpus=0)
def look():
    return socket.gethostname(), usable_memory() >> 20

with ExitStack() as stack:
    choose_compute(Options("demo"), stack, Path("log"), [], print).hardware()
    nodes = {}
    for node in ray.nodes():
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        if cpus := node["Resources"].get("CPU"):
            host, memory = ray.get(look.options(scheduling_strategy=there).remote())
            nodes[host] = [cpus, memory, node["Resources"].get("GPU", 0)]
Path("nodes.json").write_text(json.dumps(nodes))
"""
# As on a node with two GPUs, where torch counts those that CUDA_VISIBLE_DEVICES leaves.
TWO_GPUS = """
import os, sys
if "orchestrator.cluster.slurm_node" in sys.orig_argv:
    import torch
    torch.cuda.device_count = lambda: len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").replace(",", ""))
"""
# The workers' CPUs stand in for those GPUs.
THAT_WORK = """
if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    import torch
    from orchestrator.training import gpu_check
    gpu_check._run_kernel = lambda: torch.device("cpu")
"""


def with_gpus(machine, imitation=TWO_GPUS):
    (machine.folder / "site").mkdir()
    (machine.folder / "site/sitecustomize.py").write_text(imitation)
    return {"PYTHONPATH": f"{machine.env['PYTHONPATH']}:{machine.folder / 'site'}"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nodes=2 --ntasks=3 --mem-per-cpu=1500", [[1, 1500, 0], [2, 3000, 0]]),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1 --mem=5000", [[2, 5000, 2]] * 2),
        ("--nodes=2 --gpus=3 --mem=4000", [[1, 4000, 1], [1, 4000, 2]]),
        ("--nodes=1 --gres=gpu:1 --cpus-per-task=2", [[2, 4000, 1]]),
    ],
)
def test_each_node_offers_what_it_was_given(lab, machine, options, expected):
    lab.ask("salloc", *options.split(), sys.executable, "-c", SHOW_NODES, **with_gpus(machine))
    assert sorted(json.loads((machine.cwd / "nodes.json").read_text()).values()) == expected


def test_a_sweep_runs_with_fewer_cores_than_gpus(lab, machine):
    sweep = lab.sweep("--frozen", "--trials", "2")
    job = lab.submit(sweep, "--nodes=2", "--gpus-per-node=2", **with_gpus(machine, TWO_GPUS + THAT_WORK))
    assert lab.result(job)["trials"] == {"complete": 2, "failed": 0, "pruned": 0}
    assert "on 2 cores and 4 GPUs" in lab.said(job)


def test_a_node_whose_gpus_torch_cannot_use_is_named_in_the_jobs_output(lab, machine):
    job = lab.submit(lab.sweep("--frozen"), "--nodes=2", "--gpus-per-node=2", **with_gpus(machine))
    wait_for(lambda: "error: " in lab.said(job))
    assert "cannot use the GPU of" in lab.said(job)
