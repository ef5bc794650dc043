"""A sweep on a Ray whose cores are partly taken says what it waits for, and goes on with the rest."""

import json
import sys

import pytest

pytestmark = pytest.mark.slow

# Starts a Ray of two cores, and holds some of them until a file appears.
USERS_SCRIPT = """
import json, sys, threading, time
from contextlib import ExitStack
from pathlib import Path

import ray

from orchestrator import Sweep
from orchestrator.cluster import session
from orchestrator.cluster.resources import Node
from orchestrator.search import execution

study, data, workspace, taken, options = sys.argv[1:]
session.this_machine = lambda: Node(2, 0)

def give_back():
    while not Path("give-back").exists():
        time.sleep(0.1)
    ray.util.remove_placement_group(group)

def plan_then_take(*arguments, **named):
    global group
    plans = make_plans(*arguments, **named)
    group = ray.util.placement_group([{"CPU": int(taken)}])
    ray.get(group.ready())
    threading.Thread(target=give_back, daemon=True).start()
    return plans

make_plans, execution.make_plans = execution.make_plans, plan_then_take
with ExitStack() as stack:
    session.OnRay(stack, Path("ray.log")).start()
    result = Sweep(study, data, workspace=workspace, **json.loads(options)).run(progress=True)
Path("trials.json").write_text(json.dumps(result.trials))
"""


def start(machine, taken, **options):
    arguments = [machine.study, machine.data, machine.workspace, taken, json.dumps(options)]
    return machine.start([sys.executable, "-c", USERS_SCRIPT, *arguments])


def said(machine):
    log = machine.cwd / "ray.log"
    return log.read_text() if log.exists() else ""


def test_a_trial_goes_on_with_fewer_workers(machine):
    start(machine, taken=1, workers=2).ended()
    warning = (
        "fit waits for 2 x 1-core worker, and the cluster has 1 core and no GPU free. It goes on with one"
    )
    assert said(machine).count(warning) == 1
    assert json.loads((machine.cwd / "trials.json").read_text())["complete"] == 1


@pytest.mark.parametrize(("options", "wanted"), [({}, "one 2-core"), ({"frozen": True}, "one 1-core")])
def test_with_nothing_free_it_says_so_and_waits(machine, options, wanted):
    sweep = start(machine, taken=2, trials=1, **options)
    sweep.until(lambda: f"fit waits for {wanted} worker, and the cluster has 0 cores" in said(machine))
    (machine.cwd / "give-back").touch()
    sweep.ended()
    assert json.loads((machine.cwd / "trials.json").read_text()) == {"complete": 1, "failed": 0, "pruned": 0}
