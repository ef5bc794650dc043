"""docs/clusters/lab.yaml with the real `ray up`, used as docs/clusters.md says."""

import os
import time
from importlib.util import find_spec

import pytest

from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from tests.cluster.harness import RAY, ROOT, assert_logged_once, wait_for
from tests.cluster.lab import HOME, NODES, Lab

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root"),
    pytest.mark.skipif(
        not all(map(find_spec, ["opencensus", "hatchling", "editables"])), reason="run `make test-cluster`"
    ),
]


@pytest.fixture
def lab(machine):
    lab = Lab(machine)
    yield lab
    lab.close()


def test_two_machines_from_ray_up_to_ray_down(lab, machine, unbroken):
    values = {
        "YOUR-HEAD": NODES["head"],
        "YOUR-WORKER": NODES["worker"],
        "YOUR-USER": "lab",
        "~/.ssh/zsl-lab": lab.folder / "key",
        "/YOUR-SHARED-FOLDER/runs": machine.workspace,
        "ray start": "ray start --num-cpus=1",  # so that two workers need both machines
    }
    text = (ROOT / "docs/clusters/lab.yaml").read_text()
    for mark, value in values.items():
        text = text.replace(mark, str(value))
    (file := machine.folder / "lab.yaml").write_text(text)
    began, watch = time.monotonic(), machine.watch

    def ray(verb, *arguments):
        return lab.start(*RAY, verb, file, *arguments)

    def done(step):
        print(f"{time.monotonic() - began:4.0f} s: {step}")

    def up():
        ray("up", "--yes").ended()
        wait_for(lambda: "/2.0 CPU" in ray("exec", "ray status").ended())
        done("ray up, and both machines have joined")

    up()
    ray("rsync-up", f"{machine.data}/", "toy").ended()
    ray("rsync-up", f"{machine.study.parent}/", "own").ended()
    sweep = f"python -m orchestrator.sweep --study own/mine.py --data toy --set fit.watch={watch.folder}"

    refused = ray("exec", f"{sweep} --frozen --workspace {HOME}/private").ended(1)
    assert "The node worker cannot use the workspace" in refused
    assert not (lab.home("head") / "private/artifacts").exists()
    done("a workspace that only the head sees is refused")

    watch.hold(1)
    ray("exec", "--tmux", f"{sweep} --workers 2 &> sweep.log").ended()
    wait_for(lambda: len(watch.held()) == 2)
    assert {(event["host"], event["step"]) for event in watch.held()} == {("head", 7), ("worker", 7)}
    wait_for(lambda: "Running fit (50% saved)" in ray("exec", "tail sweep.log").ended())
    watch.release()
    wait_for(lambda: "test scores" in (lab.home("head") / "sweep.log").read_text())
    done("a detached sweep trained on both machines, and showed its progress")

    up()
    watch.hold(1)
    search = ray("exec", f"{sweep} --frozen")
    search.until(lambda: {event["host"] for event in watch.held()} == set(NODES))
    watch.release()
    search.ended()
    done("a search ran trials on both machines")

    ray("down", "--yes").ended()
    wait_for(lambda: not {"raylet", "gcs_server"} & {process.name() for process in lab.processes()}, 60)
    done("ray down")

    runs = [run for folder in StudyFolder.all(Store(machine.workspace)) for run in folder.runs()]
    assert {(run.provenance["git.commit"], run.provenance["git.dirty"]) for run in runs} == {
        (lab.commit, "false")
    }
    (machine.workspace / "mlflow.db").unlink()
    steps = watch.steps()
    assert machine.sweep("--frozen").result()["test"] == unbroken(frozen=True)["test"]
    assert watch.steps() == steps
    assert_logged_once(machine.database, 7)
