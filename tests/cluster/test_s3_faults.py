"""How many requests a workspace on S3 takes, and what happens when they fail."""

import itertools
import pickle
import random
import signal
import threading
import uuid

import boto3
import pytest
from PIL import Image

from orchestrator.core import lease, outages
from orchestrator.core.artifacts import write_artifact
from orchestrator.core.errors import StorageError
from orchestrator.core.lease import Lease
from orchestrator.core.outages import Outage
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from orchestrator.data.shards import SHARD_ROWS, ShardReader, Sizing, shard_file, shard_name
from tests.cluster.gateway import CUT_SHORT, HANG_UP, Gateway
from tests.cluster.harness import assert_logged_once, wait_for

LARGE = random.Random(0).randbytes(16 << 20)
ARROWS_ATTEMPTS = 31  # that pyarrow makes by itself, in six seconds


@pytest.fixture
def gateway(moto):
    gateway = Gateway(moto.endpoint)
    yield gateway
    gateway.stop()


@pytest.fixture
def store(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(outages, "_quiet_until", 0.0)
    boto3.client("s3").create_bucket(Bucket=(bucket := uuid.uuid4().hex))
    return Store(f"s3://{bucket}/runs?endpoint_override={gateway.endpoint}&scheme=http&region=us-east-1")


def failing(fault, method=None, where=""):
    """The fault, for a few more of the matching requests than pyarrow alone would survive."""
    count = itertools.count()

    def answer(asked, path):
        return (
            fault if method in (None, asked) and where in path and next(count) < ARROWS_ATTEMPTS + 2 else None
        )

    return answer


def test_a_file_takes_few_requests(store, gateway):
    def requests(action, *arguments):
        gateway.requests.clear()
        action(*arguments)
        return gateway.requests

    assert requests(store.write, "small", b"{}") == ["PUT"]
    assert len(requests(store.write, "large", LARGE)) <= 4
    assert requests(store.read, "large") == ["HEAD", "GET"]
    assert requests(store.local_path, "large") == ["HEAD", "GET"]
    assert requests(store.local_path, "large") == []
    assert requests(store.copy, "large", "copy") == ["PUT"]
    assert store.read("copy") == store.local_path("large").read_bytes() == LARGE
    store.write("empty", b"")
    assert store.read("empty") == store.local_path("empty").read_bytes() == b""


def test_a_batchs_shards_are_fetched_at_the_same_time(store, gateway):
    class Blank:
        def open(self, row, side):
            return Image.new("RGB", (8, 8))

    shard = shard_file(Blank(), Sizing(8, squash=True), range(1))
    artifact = write_artifact(store, "images", [(shard_name(index), shard) for index in range(4)])
    all_four = threading.Barrier(4, timeout=60)

    def only_together(method, path):
        try:
            all_four.wait()
        except threading.BrokenBarrierError:
            return 403

    gateway.fault = only_together
    assert len(ShardReader(artifact.paths)([index * SHARD_ROWS for index in (3, 0, 2, 1, 0)])) == 5


def test_a_worker_waits_out_an_outage_and_writes_all_the_pieces(store, gateway, caplog):
    store.create()
    gateway.fault = failing(HANG_UP)
    assert pickle.loads(pickle.dumps(store)).write("file", iter([b"one ", b"two"])) == 7
    assert store.read("file") == b"one two"
    assert "Trying again, until it has failed for 30 min" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "method", "where"),
    [(503, "PUT", "partNumber=1"), (500, "POST", "uploadId"), (502, "HEAD", ""), (CUT_SHORT, "GET", "")],
)
def test_large_files_come_through_an_outage_whole(store, gateway, fault, method, where):
    store.write("other", b"other")
    gateway.fault = failing(fault, method, where)
    store.write("large", LARGE)
    files = store.fetch_each(store.local_path, ["large", "other"])
    assert [file.read_bytes() for file in files] == [LARGE, b"other"]
    assert len(gateway.requests) > ARROWS_ATTEMPTS


def test_a_record_that_is_replaced_while_it_is_read_is_not_called_damaged(store, gateway):
    def replace_it(method, path):
        if method == "GET":
            gateway.fault = lambda *_: None
            store.write_json("record", "a longer one")

    store.write_json("record", "short")
    gateway.fault = replace_it
    assert store.read_json("record") == "a longer one"


def test_a_refusal_is_not_repeated(store, gateway):
    store.create()
    gateway.requests.clear()
    gateway.fault = lambda *_: 403
    with pytest.raises(StorageError, match="ACCESS_DENIED"):
        store.write("file", b"x")
    assert gateway.requests == ["PUT"]


@pytest.mark.slow
def test_a_server_that_has_never_answered_is_not_waited_for(store, gateway):
    gateway.fault = failing(HANG_UP)
    with pytest.raises(StorageError, match="NETWORK_CONNECTION"):
        store.create()


@pytest.mark.parametrize("ending", [Outage, KeyboardInterrupt])
def test_tidying_up_does_not_wait_again(ending, monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    attempts = []

    @outages.waits_out_outages
    def attempt(name, error):
        attempts.append(name)
        raise error("down")

    with pytest.raises(Outage):
        try:
            attempt("work", ending)
        finally:
            attempt("tidy", Outage)
    assert attempts == (["work", "work", "tidy"] if ending is Outage else ["work", "tidy"])


@pytest.mark.slow
def test_the_lease_outlasts_an_outage(store, gateway, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.1)
    folder = StudyFolder(store, "study", "version")
    with Lease(folder).held() as held:
        gateway.requests.clear()
        gateway.fault = failing(503)
        wait_for(lambda: len(gateway.requests) > ARROWS_ATTEMPTS + 2)
        before = folder.read("lease")["time"]
        wait_for(lambda: folder.read("lease")["time"] > before)
        held.check()


@pytest.mark.slow
def test_a_sweep_on_ray_waits_out_an_outage_and_can_be_stopped_in_one(machine, store, gateway, unbroken):
    def sweep_into_an_outage(*flags):
        gateway.fault = lambda *_: None
        machine.watch.hold(2)
        sweep = machine.sweep("--frozen", *flags)
        sweep.until(machine.watch.held)
        gateway.fault = lambda *_: 503
        machine.watch.release()
        sweep.until(lambda: "Trying again" in sweep.said)
        return sweep

    machine.workspace = store.address
    stopped = sweep_into_an_outage("--local")
    stopped.send_signal(signal.SIGINT)
    assert "Traceback" not in stopped.ended(130)

    sweep = sweep_into_an_outage()
    gateway.fault = lambda *_: None
    result = sweep.result()
    assert (result["trials"]["failed"], result["test"]) == (0, unbroken(frozen=True)["test"])
    assert_logged_once(result["tracking_uri"], result["trials"]["complete"] + 1)
