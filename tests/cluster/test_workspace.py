"""A full disk, damaged files, and several drivers in one workspace."""

import shutil

import pytest

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import StorageError, Store
from orchestrator.runner import feature_cache, inputs
from tests.cluster.harness import assert_logged_once, unshared
from tests.toys import toy_study

# Runs the command on a small disk that fills up once a step is held, and keeps what it left there.
SMALL_DISK = """
disk=$1 watch=$2; shift 2
cp -a $disk $disk.kept && mount -t tmpfs -o size=8m none $disk && cp -a $disk.kept/. $disk && rm -r $disk.kept
"$@" &
until ls $watch/held-* >/dev/null 2>&1; do kill -0 $! || exit 99; sleep 0.1; done
cat /dev/zero > $disk/ballast 2>/dev/null
rm $watch/hold-*
wait $!; status=$?
rm $disk/ballast; cp -a $disk $disk.kept
exit $status
"""


@pytest.mark.parametrize(
    "flags",
    [
        ["--frozen", "--local"],
        pytest.param(["--frozen"], marks=pytest.mark.slow),
        pytest.param([], marks=pytest.mark.slow),
    ],
    ids=["one process", "tune", "train"],
)
def test_a_full_disk_is_named_and_costs_nothing_once_there_is_room(machine, unbroken, flags):
    machine.watch.hold(2)
    mounted = [*unshared("--mount"), "sh", "-c", SMALL_DISK, "sh", machine.workspace, machine.watch.folder]
    assert "No space left on device" in machine.sweep(*flags, before=mounted).refusal()

    shutil.rmtree(machine.workspace)
    machine.workspace.with_suffix(".kept").rename(machine.workspace)
    result = machine.sweep(*flags, *["--local"] * ("--local" not in flags)).result()
    assert result["trials"]["failed"] == 0
    assert result["test"] == unbroken(frozen="--frozen" in flags)["test"]
    assert_logged_once(machine.database, result["trials"]["complete"] + 1)


@pytest.mark.parametrize(
    "pattern",
    [
        "artifacts/features-*/*/*/features.npy",
        "artifacts/split-*/*/split.safetensors",
        "artifacts/linear-*/*/weights.safetensors",
    ],
)
def test_a_truncated_artifact_is_named_and_then_made_again(toy_data, new_workspace, pattern):
    def run(workspace, **budget):
        return Sweep(toy_study(), toy_data, workspace=workspace, local=True, trials=2, **budget).run()

    workspace = new_workspace()
    run(workspace, seeds=1)
    sizes = {file: file.stat().st_size for file in workspace.glob(pattern)}
    file = max(sizes, key=sizes.get)  # of two splits, the final one
    file.write_bytes(file.read_bytes()[:100])

    inputs.load_split.cache_clear()  # as in a new process
    feature_cache.resident.clear()
    if file.name != "weights.safetensors":  # which is a model's too, and so is mended at once
        damaged = f"{file.name} .* is damaged: it has 100 bytes of {sizes[file]}"
        with pytest.raises(StorageError, match=damaged):
            run(workspace, seeds=2)
    assert run(workspace, seeds=2).test == run(new_workspace("other"), seeds=2).test


def test_a_truncated_record_is_named(toy_data, workspace):
    sweep = Sweep(toy_study(trials=2, seeds=1), toy_data, workspace=workspace, local=True)
    expected = sweep.run().test
    (record,) = workspace.glob("studies/*/*/runs/*/linear-*/1.told.json")
    record.write_text(record.read_text()[:50])
    with pytest.raises(StorageError, match=r"1\.told\.json .* is damaged\. Delete it"):
        sweep.run()
    record.unlink()
    assert sweep.run().test == expected


def test_a_workspace_of_another_format_is_refused(toy_data, workspace):
    Store(workspace).write_json("workspace.json", {"format": 2})
    with pytest.raises(UserError, match="has format 2, and this release reads format 1"):
        Sweep(toy_study(), toy_data, workspace=workspace, local=True).run()


def test_a_second_driver_is_refused_while_another_study_shares_the_workspace(machine, unbroken):
    machine.watch.hold(2)
    first = machine.sweep("--frozen", "--local")
    first.until(machine.watch.held)

    assert f"Another sweep (process {first.pid} on " in machine.sweep("--frozen", "--local").refusal()
    other = Sweep(toy_study(trials=2, seeds=1), machine.data, workspace=machine.workspace, local=True)
    assert other.run().trials["failed"] == 0

    machine.watch.release()
    assert first.result()["test"] == unbroken(frozen=True)["test"]
