"""Time one workload on this project and on a stock baseline, each from cold in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.workloads import STAMPS, WORKLOADS
from orchestrator.api import Sweep
from orchestrator.cluster.compute import this_machine
from orchestrator.core.records import Run
from orchestrator.data.images import ImageFiles
from orchestrator.runner.jobs import PART_ROWS, Extract, Job
from orchestrator.search.design import Design
from orchestrator.search.execution import Observer
from orchestrator.tracking.mirror import Mirror
from orchestrator.training.device import default_device, describe

# How far the two sides may differ: points of validation ZSL, or a share of the training loss.
SCORE_TOLERANCE, LOSS_TOLERANCE = 4.0, 0.15


class Stopwatch(Observer):
    def __init__(self, stamps: Path) -> None:
        self._stamps = stamps
        self.runs: list[Run] = []
        self.trials: list[float] = []
        self.logged = 0.0  # when the last trial reached MLflow
        self.parts: list[float] = []
        self.statuses: dict[str, float] = {}

    def planned(self, *_: object) -> None:
        self._stamps.unlink(missing_ok=True)  # the plan's own timed steps

    def status(self, text: str) -> None:
        self.statuses.setdefault(text, time.time())

    def job_ended(self, job: Job) -> None:
        self.parts += [time.time()] * isinstance(job, Extract)

    def run_ended(self, study: str, run: Run) -> None:
        self.runs.append(run)
        self.trials += [time.time()] * (run.kind == "trial")


def pace(ends: list[float], skip: int) -> float:
    """Seconds an item, once the first `skip` have paid for starting up."""
    return (ends[-1] - ends[skip - 1]) / (len(ends) - skip)


def ours(sweep: Sweep, design: Design, kind: str, stamps: Path) -> dict[str, Any]:
    watch = Stopwatch(stamps)
    if kind == "training":  # one final run, and no search
        design = replace(design, chosen={design.folds[0].name: {}})
    log = Mirror.log

    def log_and_note(mirror: Mirror, runs: list[Run]) -> None:
        log(mirror, runs)
        if any(run.kind == "trial" for run in runs):
            watch.logged = time.time()

    with mock.patch.object(Mirror, "log", log_and_note):
        (result,) = sweep.run_all([design], watch)
    if isinstance(result, Exception):
        raise result
    first = min(watch.runs, key=lambda run: (run.kind == "final", run.number))
    if kind == "training":
        return {"quality": first.curves[list(design.learners)[-1]][0]["loss/total"]}
    if kind == "sweep":
        return {"ends": [*watch.trials[:-1], watch.logged], "quality": first.metrics["ZSL"]}
    resizing = watch.statuses["Running features"] - watch.statuses["Resizing the images"]
    slots = 1 if torch.cuda.is_available() else min(this_machine().cpus, 2)
    steady = pace(watch.parts, slots) / PART_ROWS + resizing / len(design.dataset.labels)
    return {"steady": steady, "quality": first.metrics["ZSL"]}


def run_side(arguments: Namespace) -> None:
    workload, folder = WORKLOADS[arguments.workload], Path(arguments.folder)
    (scratch := folder / arguments.side).mkdir()
    study, trials = workload.study(folder / "data", arguments.scale), arguments.trials or workload.trials
    sweep = Sweep(
        study, arguments.data or folder / "data", trials=trials, workspace=scratch, address="local", yes=True
    )
    design = sweep.design() if arguments.side == "ours" else _unchecked(sweep)
    design = replace(design, folds=design.folds[:1])
    if arguments.side == "ours":
        found = ours(sweep, design, workload.kind, folder / "data" / STAMPS)
    else:
        from benchmarks import stock

        gpu, cpus = torch.cuda.is_available(), this_machine().cpus
        if workload.kind == "sweep":
            found = stock.sweep(design, scratch, arguments.at_once or (8 if gpu else cpus))
        else:
            loaders = max(cpus - 2, 0) if arguments.at_once is None else arguments.at_once
            found = getattr(stock, workload.kind)(design, folder / "data", loaders)
    if workload.kind == "sweep":
        found["steady"] = pace(found.pop("ends"), min(8, trials // 4 * 2))
    elif workload.kind == "training":
        stamps = [float(line) for line in (folder / "data" / STAMPS).read_text().split()]
        (folder / "data" / STAMPS).unlink()
        found["steady"] = (
            pace(stamps, len(stamps) // 3) / list(design.learners.values())[-1].settings()["batch_size"]
        )
    (folder / f"{arguments.side}.json").write_text(json.dumps(found))


def _unchecked(sweep: Sweep) -> Design:
    """A stock script does not check its images first, so it is not charged for that."""
    with mock.patch.object(ImageFiles, "fingerprint", return_value=""):
        return sweep.design()


def compare(arguments: Namespace) -> bool:
    workload, sides = WORKLOADS[arguments.workload], {}
    with tempfile.TemporaryDirectory() as name:
        (data := Path(name) / "data").mkdir()
        workload.write(data, arguments.scale)
        workload.study(data, arguments.scale)  # writes any weights
        for side in arguments.sides:
            command = [
                sys.executable,
                "-m",
                "benchmarks.speed",
                *sys.argv[1:],
                "--side",
                side,
                "--folder",
                name,
            ]
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=sys.stderr)
            sides[side] = {
                **json.loads(Path(name, f"{side}.json").read_text()),
                "cold": time.perf_counter() - started,
            }
    hardware = f"{describe(default_device())}, {this_machine().cpus} cores"
    print(f"{arguments.workload} at scale {arguments.scale:g} on {hardware}")
    quality = (
        "mean loss up to the first report"
        if workload.kind == "training"
        else "validation ZSL of the defaults"
    )
    for side, found in sides.items():
        steady = (
            f"{found['steady']:.4f} s a trial"
            if workload.kind == "sweep"
            else f"{1 / found['steady']:,.1f} img/s"
        )
        print(
            f"{side:>6}: {steady} steady, {found['cold']:.1f} s from cold, {quality} {found['quality']:.2f}"
        )
    if len(sides) < 2:
        return True
    mine, theirs = sides["ours"], sides["stock"]
    cold = "" if workload.kind == "training" else f", {theirs['cold'] / mine['cold']:.2f}x from cold"
    tolerance = LOSS_TOLERANCE * abs(theirs["quality"]) if workload.kind == "training" else SCORE_TOLERANCE
    equal = abs(mine["quality"] - theirs["quality"]) <= tolerance
    verdict = "equal" if equal else "NOT equal"
    print(f"{theirs['steady'] / mine['steady']:.2f}x at steady state{cold}; quality is {verdict}")
    return equal


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    add("--scale", type=float, default=1.0, help="shrink steps and images, to try a GPU row on a CPU")
    add("--trials", type=int, help="in place of the workload's own number; at least 4")
    add("--data", help="features to use in place of the generated ones")
    add("--at-once", type=int, help="the baseline's trials at once, or its DataLoader's workers")
    add("--sides", nargs="+", choices=["ours", "stock"], default=["ours", "stock"])
    add("--side", help=SUPPRESS)
    add("--folder", help=SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_side(arguments)
    elif not compare(arguments):
        sys.exit(1)


if __name__ == "__main__":
    main()
