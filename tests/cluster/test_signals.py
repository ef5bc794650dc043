"""Stopping and killing the driver."""

import os
import signal
import time
from collections import Counter

import pytest

from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from tests.cluster.harness import assert_logged_once, mlflow_runs, wait_for

SECONDS_TO_STOP = 30  # on a busy machine


def finished(machine):
    return {run.path: run for folder in StudyFolder.all(Store(machine.workspace)) for run in folder.runs()}


def assert_stops(machine, sweep, number):
    sent = time.monotonic()
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(sweep.pid, number)
    assert "run the same command again" in sweep.refusal(128 + number)
    wait_for(lambda: not machine.processes(), SECONDS_TO_STOP)
    print(f"{number.name}: everything had ended after {time.monotonic() - sent:.1f} s")
    assert time.monotonic() - sent < SECONDS_TO_STOP
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(machine.database)}


def test_a_search_outlives_sigterm_sigkill_and_a_dead_actor(machine, unbroken):
    watch = machine.watch
    watch.hold(3)
    sweep = machine.sweep("--frozen")
    sweep.until(lambda: watch.held() and finished(machine))
    assert_stops(machine, sweep, signal.SIGTERM)
    watch.release()

    watch.hold(5)
    earlier = finished(machine)
    sweep = machine.sweep("--frozen")
    sweep.until(lambda: watch.held() and len(finished(machine)) > len(earlier))
    machine.kill(sweep)
    watch.release()

    watch.hold(6)
    earlier |= finished(machine)
    sweep = machine.sweep("--frozen")
    os.kill(sweep.until(watch.held)[0]["pid"], signal.SIGKILL)
    watch.release()
    result = sweep.result()

    assert result["trials"] == {"complete": 6, "failed": 0, "pruned": 0}
    assert result["test"] == unbroken(frozen=True)["test"]
    assert earlier.items() <= finished(machine).items()
    endings = Counter(event["job"] for event in watch.steps() if event["step"] == 11)
    repeated = {float(job.split()[0]) for job, count in endings.items() if count > 1}
    assert not repeated & {run.params["fit.lr"] for run in earlier.values()}
    assert_logged_once(machine.database, 7)


@pytest.mark.slow
def test_an_image_stage_continues_from_its_checkpoint_after_ctrl_c_and_sigkill(machine, new_machine):
    watch = machine.watch
    watch.hold(1)
    sweep = machine.sweep("--workers", "2")
    sweep.until(lambda: len(watch.held()) == 2 and "Running fit (50% saved)" in sweep.said)
    assert_stops(machine, sweep, signal.SIGINT)
    watch.release()

    watch.hold(2)
    sweep = machine.sweep("--workers", "2")
    sweep.until(lambda: len(watch.held()) == 2)
    machine.kill(sweep)
    watch.release()
    result = machine.sweep("--workers", "2").result()

    # Each of the two jobs was held at step 7, a step after its checkpoint.
    counts = Counter(event["step"] for event in watch.steps() if event["rank"] == 1)
    assert counts == {step: 4 if step in (6, 7) else 2 for step in range(12)}
    other = new_machine()
    assert result["test"] == other.sweep("--workers", "2").result()["test"]
    weights = [
        sorted(file.read_bytes() for file in each.workspace.glob("artifacts/fit-*/*/*.safetensors"))
        for each in (machine, other)
    ]
    assert len(weights[0]) >= 4 and weights[0] == weights[1]  # a backbone and a head for each job
    assert_logged_once(machine.database, 2)


@pytest.mark.slow
@pytest.mark.parametrize("starting", ["gcs_server", "raylet"])
def test_sigterm_while_ray_starts(machine, starting):
    sweep = machine.sweep("--frozen")
    sweep.until(lambda: machine.processes(starting))
    assert_stops(machine, sweep, signal.SIGTERM)


@pytest.mark.slow
def test_sigkill_while_the_mlflow_database_is_being_made(machine):
    (machine.workspace / "mlflow.db").unlink()
    sweep = machine.sweep("--frozen", "--local")
    sweep.until(
        lambda: any(
            file.stat().st_size > 150_000
            for file in machine.workspace.glob("*mlflow.db*")
            if "journal" not in file.name
        )
    )
    machine.kill(sweep)
    machine.sweep("--frozen", "--local").result()
    assert_logged_once(machine.database, 7)
