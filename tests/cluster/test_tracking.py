"""An MLflow server that comes and goes."""

import sys

import pytest

from tests.cluster.harness import (
    assert_logged_once,
    files_holding,
    free_port,
    is_listening,
    mlflow_runs,
    wait_for,
)


def ended_runs(uri):
    return [run for run in mlflow_runs(uri) if run.info.status == "FINISHED"]


def test_a_sweep_ends_well_without_its_server_and_the_next_run_logs_it(machine):
    uri = f"http://me:hush-hush@127.0.0.1:{free_port()}"
    sweep = machine.sweep("--frozen", "--local", MLFLOW_TRACKING_URI=uri)
    assert sweep.result()["trials"]["complete"] == 6
    assert "is behind" in sweep.said
    assert files_holding("hush-hush", machine.folder) == []

    steps = machine.watch.steps()
    machine.sweep("--frozen", "--local").result()
    assert_logged_once(machine.database, 7)
    assert machine.watch.steps() == steps


@pytest.mark.slow
def test_logging_catches_up_during_a_sweep_when_the_server_is_back(machine, new_machine):
    port, host = free_port(), new_machine()

    def serve():
        server = host.start(
            [
                *(sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", port),
                *("--backend-store-uri", host.database),
            ],
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            MLFLOW_MODEL_CATALOG_URI="",
        )
        server.until(lambda: is_listening(port))

    serve()
    machine.watch.hold(3)
    sweep = machine.sweep("--frozen", "--local", MLFLOW_TRACKING_URI=f"http://me:hush-hush@127.0.0.1:{port}")
    sweep.until(lambda: machine.watch.held() and len(ended_runs(host.database)) >= 1)
    host.stop()
    machine.watch.hold(7)
    (machine.watch.folder / "hold-3").unlink()
    sweep.until(lambda: "[6/7]" in sweep.said)
    assert len(ended_runs(host.database)) <= 2

    serve()
    wait_for(lambda: len(ended_runs(host.database)) == 6)
    machine.watch.release()
    sweep.result()
    assert "is behind" not in sweep.said
    assert_logged_once(host.database, 7)
    assert files_holding("hush-hush", machine.folder, host.folder) == []
