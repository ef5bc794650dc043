"""A user's script: it initialises Ray, interrupts a sweep, and writes down what could be seen meanwhile.

Its arguments are the address, study, data, workspace, watch folder, and "features" or "images".
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import psutil
import ray
from ray.tune.experiment import Trial
from ray.util.state import list_tasks

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.runner.scheduler import Scheduler
from tests.cluster.harness import wait_for

address, study, data, workspace, watch, kind = sys.argv[1:]
seen = {"steps": {}, "trials": {}}
report, update_last_result = Scheduler.report, Trial.update_last_result


def note_report(scheduler, job, curve):
    seen["steps"][job.title] = [entry["step"] for entry in curve]
    report(scheduler, job, curve)


def note_result(trial, result):
    if "val/H" in result and not result["done"]:
        seen["trials"][str(trial)] = trial.config["fit.lr"]
    update_last_result(trial, result)


def ray_variables():
    return {name: value for name, value in os.environ.items() if name.startswith(("RAY_", "TUNE_"))}


def running_trials():
    tasks = list_tasks(filters=[("state", "=", "RUNNING")], raise_on_missing_output=False, timeout=120)
    return [task.name for task in tasks if task.name.startswith("PackRunner: ")]


def look_then_interrupt():
    try:
        wait_for(lambda: list(Path(watch).glob("held-*")))
        wait_for(lambda: seen["trials"] and [3, 6] in seen["steps"].values(), 30)
        seen["tasks"] = wait_for(running_trials, 60)
    finally:
        os.kill(os.getpid(), signal.SIGINT)


Scheduler.report, Trial.update_last_result = note_report, note_result
signal.signal(signal.SIGINT, signal.default_int_handler)
ray.init(address=address)
users_group = ray.util.placement_group([{"memory": 1 << 20}])
ray.get(users_group.ready())
environment = ray_variables()
options = {"workspace": workspace, "frozen": kind == "features", "trials": 1, "set": {"fit.watch": watch}}

try:
    Sweep(study, data, address="local", **options).run()
except UserError as error:
    seen["refusal"] = str(error)

threading.Thread(target=look_then_interrupt, daemon=True).start()
try:
    Sweep(study, data, **options).run()
except KeyboardInterrupt as interrupt:
    kept = interrupt  # as a notebook keeps it, with every frame of the sweep

wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 60)
workers = [json.loads(file.read_text())["pid"] for file in Path(watch).glob("held-*")]
wait_for(lambda: not any(map(psutil.pid_exists, workers)), 30)
if kind == "features":
    Path(watch, "hold-1").unlink()
    seen["complete"] = Sweep(study, data, **options).run().trials["complete"]

assert ray.get(ray.remote(lambda: 1).remote()) == 1
assert ray.util.placement_group_table(users_group)["state"] == "CREATED"
assert environment == ray_variables()
Path("seen.json").write_text(json.dumps(seen))
