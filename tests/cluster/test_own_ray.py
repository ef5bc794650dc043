"""Sweeps on a Ray that the user has started, with its dashboard."""

import json
import secrets
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import RAY, free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head(new_machine):
    machine, port, dashboard, client = new_machine(), free_port(), free_port(), free_port()
    (machine.home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
    machine.env |= {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    machine.start(
        [
            *(*RAY, "start", "--head", f"--port={port}", f"--dashboard-port={dashboard}"),
            *("--include-dashboard=true", f"--dashboard-agent-listen-port={free_port()}"),
            *("--num-cpus=1", "--num-gpus=0", f"--object-store-memory={100 << 20}"),
            *("--min-worker-port=0", "--max-worker-port=0", f"--ray-client-server-port={client}"),
        ]
    ).ended()
    machine.address, machine.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
    machine.client = f"ray://127.0.0.1:{client}"
    return machine


@pytest.mark.parametrize("kind", ["features", "images"])
def test_an_initialised_ray_shows_the_running_trial_and_outlives_the_sweep(head, workspace, kind):
    head.watch.release()
    head.watch.hold(1)
    script = Path(__file__).with_name("own_ray_driver.py")
    arguments = [head.address, head.study, head.data, workspace, head.watch.folder, kind]
    head.start([sys.executable, script, *arguments]).ended()

    seen, name = json.loads((head.cwd / "seen.json").read_text()), "mine_toy standard fit 0 (fit.lr=0.01)"
    assert set(seen["tasks"]) == {f"PackRunner: {name}"}
    assert seen["trials"][name] == 0.01
    assert "call ray.shutdown() first" in seen["refusal"]
    if kind == "features":
        assert seen["complete"] == 1
        assert seen["steps"]["mine_toy standard fit 0"] == [3, 6, 9, 12]


def test_a_submitted_job_runs_unless_ray_would_delete_its_workspace(head, workspace):
    def submit(*flags):
        sweep = [sys.executable, "-m", "orchestrator.sweep", "--study", "mine.py", "--data", str(head.data)]
        job = ["job", "submit", "--address", head.dashboard, "--working-dir", head.study.parent]
        also_ours = json.dumps({"env_vars": {"MALLOC_TRIM_THRESHOLD_": "1000000"}})
        command = [*sweep, "--frozen", "--trials", "1", *flags]
        return head.start([*RAY, *job, "--runtime-env-json", also_ours, "--", *command])

    assert "which Ray deletes" in submit().ended(1)
    assert "fit 0 complete" in submit("--workspace", str(workspace)).ended()
    assert list(workspace.glob("studies/*/*/result.json"))
    assert "Connected to Ray cluster" in next(workspace.glob("logs/*")).read_text()


def test_ray_client_is_refused(head, workspace):
    code = (
        "import sys, ray; from orchestrator import Sweep; ray.init(sys.argv[1]); "
        "Sweep(sys.argv[2], sys.argv[3], workspace=sys.argv[4], frozen=True).run()"
    )
    script = head.start([sys.executable, "-c", code, head.client, head.study, head.data, workspace])
    assert "UserError: A sweep cannot run through Ray Client" in script.ended(1)
