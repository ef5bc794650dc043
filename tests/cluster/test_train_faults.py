"""Whichever process of a Ray Train trial dies, the next trial gets its cores."""

import shutil
from collections import Counter

import pytest

from tests.cluster.harness import ROOT

pytestmark = pytest.mark.slow


def test_trials_continue_whichever_of_their_processes_is_killed(machine):
    watch = machine.watch
    sweep = machine.sweep("--workers", "2")
    for victim, job in [("ray::RayTrainWorker", 1), ("ray::TrainController", 1), ("ray::PackRunner", 2)]:
        watch.hold(job)
        sweep.until(lambda: len(watch.held()) == 2)
        held = {event["pid"] for event in watch.held()}
        machine.processes(victim)[0].kill()
        sweep.until(lambda held=held: not held & {process.pid for process in machine.processes()})
        watch.release()

    assert sweep.result()["trials"] == {"complete": 1, "failed": 0, "pruned": 0}
    counts = Counter(event["step"] for event in watch.steps() if event["rank"] == 1)
    assert (counts[5], counts[7]) == (2, 5)


@pytest.mark.parametrize(("fault", "cause"), [("crash", "died"), ("exception", "the stage broke")])
def test_a_trial_that_always_fails_is_given_up_and_the_next_one_runs(machine, fault, cause):
    sweep = machine.sweep("--image-trials", "2", "--set", f"fit.fault={fault}")
    assert sweep.result()["trials"] == {"complete": 1, "failed": 1, "pruned": 0}
    (record,) = machine.workspace.glob("studies/*/*/runs/*/fit-*/1.told.json")
    assert cause in record.read_text()
    attempts = Counter(event["job"] for event in machine.watch.steps() if event["step"] == 4)
    # A first attempt in a pack is not held against the job.
    assert max(attempts.values()) in ((3, 4) if fault == "crash" else (1, 2))


def test_a_worker_refuses_a_method_that_was_edited_after_the_sweep_began(machine):
    checkout = machine.folder / "checkout"
    for package in ("orchestrator", "models", "search_spaces"):
        shutil.copytree(ROOT / package, checkout / package)
    sweep = machine.sweep("--study", "eszsl", watched=False, PYTHONPATH=str(checkout))
    sweep.until(lambda: "Estimate" in sweep.said)
    with (checkout / "models/baselines/eszsl.py").open("a") as file:
        file.write("Bilinear.scores = None\n")

    assert "is not the code that this sweep started with" in sweep.refusal()
    assert not list(machine.workspace.glob("artifacts/eszsl-*"))
