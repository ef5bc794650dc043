"""Joining a cluster whose real autoscaler starts its nodes as processes of this machine."""

import json
import secrets
import sys
from collections import Counter

import psutil
import pytest

from orchestrator import Sweep
from orchestrator.cluster.joined import cluster_address
from orchestrator.cluster.resources import Hardware, Node, Resources, autoscaled_workers
from orchestrator.core.errors import UserError
from tests.cluster.harness import RAY, free_port, wait_for
from tests.toys import toy_study

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # which the provider expects


def launch(machine, head_cpus, worker, count):
    """Leaves on the machine what `ray up` would leave on a head, with no worker yet."""
    port, small = free_port(), {"object_store_memory": 100 << 20}
    config = {
        "cluster_name": "test",
        "max_workers": count,
        "provider": {
            "type": "external",  # under its own name it needs a file that Ray does not ship
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": head_cpus}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": {**worker, **small},
                "node_config": {},
                "max_workers": count,
            },
        },
        "head_node_type": "ray.head.default",
        "idle_timeout_minutes": 10,
        "upscaling_speed": 4.0,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{key: [] for key in ("cluster_synced_files", "initialization_commands", "setup_commands")},
        **{f"{node}_{kind}_commands": [] for node in ("head", "worker") for kind in ("setup", "start_ray")},
    }
    (file := machine.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    (machine.home / ".ray").mkdir()
    (machine.home / ".ray/auth_token").write_text(secrets.token_hex(32))
    machine.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    del machine.env["CUDA_VISIBLE_DEVICES"]  # Ray would refuse GPUs that it does not list
    machine.start(
        [
            *(*RAY, "start", "--head", f"--port={port}", f"--num-cpus={head_cpus}", "--num-gpus=0"),
            *(f"--autoscaling-config={file}", "--include-dashboard=false", "--dashboard-agent-listen-port=0"),
            *(f"--object-store-memory={100 << 20}", "--min-worker-port=0", "--max-worker-port=0"),
        ],
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=HEAD_ID,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_ID,
        AUTOSCALER_UPDATE_INTERVAL_S="1",
    ).ended()
    return f"127.0.0.1:{port}"


def kill_node_of(pid):
    raylet = psutil.Process(pid).parent()
    assert raylet.name() == "raylet" and HEAD_ID not in " ".join(raylet.cmdline())
    for process in [raylet, *raylet.children(recursive=True)]:
        process.kill()


@pytest.mark.slow
def test_a_cpu_head_gets_gpu_workers_from_zero_and_outlives_one(machine, unbroken):
    """The workers only claim a GPU, so their packs run on a core."""
    machine.env["CORE_FOR_A_GPU"] = "1"
    launch(machine, 1, {"CPU": 1, "GPU": 1}, 2)
    machine.watch.hold(1)
    sweep = machine.sweep("--frozen")
    kill_node_of(sweep.until(machine.watch.held)[0]["pid"])
    machine.watch.release()

    result = sweep.result()
    assert "on 3 cores and 2 GPUs" in sweep.said
    assert sweep.pid not in {event["pid"] for event in machine.watch.steps()}  # not even for the timing
    assert result["trials"] == {"complete": 6, "failed": 0, "pruned": 0}
    assert result["test"] == unbroken(frozen=True)["test"]


@pytest.mark.slow
def test_ray_train_continues_on_a_new_node_and_a_killed_driver_frees_the_cluster(machine):
    watch, flags = machine.watch, ["--workers", "2", "--address", launch(machine, 0, {"CPU": 1}, 2)]
    assert "there can be only 2" in machine.sweep(*flags, "--workers", "3").refusal()
    stranger = machine.sweep(*flags, RAY_AUTH_TOKEN=secrets.token_hex(32))
    assert "token" in stranger.refusal().lower()

    watch.hold(1)
    sweep = machine.sweep(*flags)
    sweep.until(lambda: len(watch.held()) == 2)
    kill_node_of(watch.held()[0]["pid"])
    watch.hold(2)
    for file in [watch.folder / "hold-1", *watch.folder.glob("held-*")]:
        file.unlink()
    sweep.until(lambda: len(watch.held()) == 2)
    held = {event["pid"] for event in watch.held()}
    sweep.kill()
    wait_for(lambda: not held & {process.pid for process in machine.processes()})
    watch.release()

    assert machine.sweep(*flags).result()["trials"] == {"complete": 1, "failed": 0, "pruned": 0}
    assert Counter(event["step"] for event in watch.steps() if event["rank"] == 1)[5] == 2


@pytest.mark.slow
def test_the_doctor_checks_a_cluster(machine):
    address = launch(machine, 1, {"CPU": 1}, 0)
    flags = ["--address", address, "--workspace", machine.workspace]
    said = machine.start([sys.executable, "-m", "orchestrator.doctor", *flags]).ended()
    assert said.count("steps a second") == 3
    assert "Verdict: ready." in said


def test_the_autoscalers_cap_counts_and_a_cpu_head_takes_no_share():
    kinds = {
        "head": {"resources": {"CPU": 2}, "max_workers": 0},
        "small": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 3},
        "large": {"resources": {"CPU": 48, "GPU": 4}, "max_workers": 1},
    }
    workers = autoscaled_workers({"max_workers": 3, "available_node_types": kinds})
    assert workers == [Node(48, 4), Node(4, 1), Node(4, 1)]
    assert Hardware((Node(2, 0), *workers)).for_images(2) == Resources(2, 4, 1, 2, on_one_node=True)


def test_a_cluster_is_joined_unasked_only_on_a_launched_head(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text("127.0.0.1:6379")
    assert cluster_address(None) is None
    (tmp_path / "ray_bootstrap_config.yaml").touch()
    assert cluster_address(None) == "127.0.0.1:6379"
    assert cluster_address("local") is None
    (tmp_path / "ray/ray_current_cluster").unlink()  # as `ray down` does
    assert cluster_address(None) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "127.0.0.1:{closed}"}, "Cannot join the Ray cluster at 127.0.0.1.*refused"),
        ({"address": "ray://127.0.0.1:{closed}"}, "takes HOST:PORT"),
        ({"address": "head"}, "takes HOST:PORT"),
        ({"address": "auto", "local": True}, "cannot have an --address"),
    ],
)
def test_a_wrong_address_is_refused(toy_data, workspace, options, message):
    options = {**options, "address": options["address"].format(closed=free_port())}
    with pytest.raises(UserError, match=message):
        Sweep(toy_study(), toy_data, workspace=workspace, **options).run()
