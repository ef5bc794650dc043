"""A workspace on S3. SeaweedFS is a real server; moto stands in where requests are counted."""

import os
import re
import shutil
import signal
import time
import uuid
from collections import Counter
from contextlib import suppress

import boto3
import pytest

from orchestrator import Sweep
from orchestrator.core import lease
from orchestrator.core.artifacts import write_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import StorageError, Store
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.viewer import catch_up
from tests.cluster.harness import assert_logged_once, files_holding, free_port, is_listening, wait_for
from tests.toys import toy_study


def address(endpoint, bucket, credentials=""):
    return f"s3://{credentials}{bucket}/runs?endpoint_override={endpoint}&scheme=http&region=us-east-1"


@pytest.fixture
def store(moto):
    boto3.client("s3").create_bucket(Bucket=(bucket := uuid.uuid4().hex))
    return Store(address(moto.endpoint, bucket))


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    """Makes this process a node that has not seen the workspace."""

    def move(node):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / node))

    move("first")
    return move


def test_a_study_continues_on_another_node_and_each_file_reaches_a_node_once(
    moto, store, move_to, toy_data, workspace
):
    def run(where, trials):
        return Sweep(toy_study(trials=trials, seeds=1), toy_data, workspace=where, local=True).run()

    run(store.address, 2)
    fetched = Counter(re.findall(r"GET (\S+\.(?:npy|safetensors))\b.* 20[06] ", moto.said))
    assert sum("features.npy" in name for name in fetched) == 1
    assert set(fetched.values()) == {1}
    before = {run.path: run for folder in StudyFolder.all(store) for run in folder.runs()}

    move_to("second")
    result = run(store.address, 3)
    after = {run.path: run for folder in StudyFolder.all(store) for run in folder.runs()}
    assert all(after[path] == run for path, run in before.items() if run.round == "linear")
    assert result.test == run(workspace, 3).test

    move_to("third")  # with no data and no study, only the address
    catch_up(store, pytest.fail)
    assert "/third/" in tracking_uri(store)
    assert_logged_once(tracking_uri(store), len(after))


def test_a_cached_file_that_a_power_cut_shortened_is_fetched_again(store, move_to):
    artifact = write_artifact(store, "key", [("file", b"all of it")])
    artifact.path("file").write_bytes(b"all")
    assert artifact.path("file").read_bytes() == b"all of it"


def test_an_interrupt_never_leaves_a_short_object(store):
    store.write("record", b"whole")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in range(3, 25):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay / 1000)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    store.write("record", b"whole")
            assert store.read("record") == b"whole"
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_missing_bucket_is_named(moto):
    with pytest.raises(StorageError, match=r"Cannot write workspace\.json in the workspace s3://absent/runs"):
        Store(address(moto.endpoint, "absent", "key:hush@")).create()


@pytest.fixture
def folder(store, move_to, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.5)
    return StudyFolder(store, "study", "version")


def test_a_driver_on_another_node_is_refused_until_the_first_ends(folder, move_to):
    with Lease(folder).held():
        move_to("second")
        with pytest.raises(UserError, match="Another sweep"), Lease(folder).held():
            pass
    assert folder.read("lease") is None


def test_a_silent_drivers_lease_is_taken_over_and_that_driver_then_stops(folder, move_to):
    folder.write("lease", dead := {"host": "gone", "pid": 1, "lock": "other", "token": "old", "time": 0})
    asked = time.monotonic()
    with Lease(folder).held() as held:
        assert time.monotonic() - asked >= 2
        assert folder.read("lease")["pid"] == os.getpid()

        def has_stopped():
            folder.write("lease", dead)  # as if this driver had slept, and that one had taken over
            try:
                return held.check()
            except UserError as error:
                return "process 1 on gone" in str(error)

        wait_for(has_stopped, 30)
    assert folder.read("lease") == dead


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_a_killed_sweep_on_a_real_server_ends_on_another_node_and_leaks_no_secret(
    machine, new_machine, unbroken
):
    host, secret = new_machine(), "hush-hush"
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    flags = [f"-{name}.port={port}" for name, port in ports.items()]
    flags += [f"-{name}.port.grpc={free_port()}" for name in ports]
    server = host.start(
        [
            *("weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *flags),
            *(
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                "-master.volumeSizeLimitMB=64",
                "-volume.max=100",
            ),
        ],
        AWS_SECRET_ACCESS_KEY=secret,
    )
    endpoint = f"127.0.0.1:{ports['s3']}"
    server.until(lambda: is_listening(ports["s3"]))
    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": secret, "region_name": "us-east-1"}
    (client := boto3.client("s3", endpoint_url=f"http://{endpoint}", **keys)).create_bucket(Bucket="bucket")

    machine.workspace = address(endpoint, "bucket", "testing:hush-wrong@")
    assert "hush" not in machine.sweep().refusal()

    machine.workspace = address(endpoint, "bucket", f"testing:{secret}@")
    machine.watch.hold(2)
    sweep = machine.sweep()
    sweep.until(machine.watch.held)
    elsewhere = {"XDG_CACHE_HOME": str(machine.folder / "elsewhere")}
    assert "Another sweep" in machine.sweep("--local", **elsewhere).refusal()
    machine.kill(sweep)
    machine.watch.release()
    result = machine.sweep("--local", **elsewhere).result()

    assert result["test"] == unbroken()["test"]
    assert Counter(event["step"] for event in machine.watch.steps())[5] == 2
    assert_logged_once(result["tracking_uri"], 2)
    assert files_holding(secret, machine.folder, machine.temporary) == []
    for entry in client.list_objects_v2(Bucket="bucket")["Contents"]:
        if entry["Size"]:
            assert secret.encode() not in client.get_object(Bucket="bucket", Key=entry["Key"])["Body"].read()
    host.stop()
