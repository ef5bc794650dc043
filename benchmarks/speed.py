"""Time one workload on this project and on a stock baseline, each from cold in a process of its own."""

import json
import os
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
from orchestrator.cluster.resources import TRIALS_A_GPU
from orchestrator.core.records import Run
from orchestrator.data.images import ImageFiles
from orchestrator.runner.jobs import PART_ROWS, ExtractJob, Job
from orchestrator.search.execution import run_studies
from orchestrator.search.observer import Observer
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.resolving import resolve
from orchestrator.training.device import default_device, describe

# How far the two sides may differ: points of validation ZSL, or a share of the training loss.
SCORE_TOLERANCE, LOSS_TOLERANCE = 4.0, 0.15
FINDINGS = "findings.json"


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
        if isinstance(job, ExtractJob):
            self.parts.append(time.time())

    def run_ended(self, study: str, run: Run) -> None:
        self.runs.append(run)
        if run.kind == "trial":
            self.trials.append(time.time())


def pace(ends: list[float], skip: int) -> float:
    """Seconds an item, once the first `skip` have paid for starting up."""
    return (ends[-1] - ends[skip - 1]) / (len(ends) - skip)


def ours(design: ResolvedStudy, kind: str, stamps: Path) -> dict[str, Any]:
    from orchestrator.tracking.mirror import Mirror  # here, so that the baseline does not pay for it

    watch = Stopwatch(stamps)
    if kind == "training":  # one final run, and no search
        design = replace(design, chosen={design.folds[0].name: {}})
    log = Mirror.log

    def log_and_note(mirror: Mirror, runs: list[Run]) -> None:
        log(mirror, runs)
        if any(run.kind == "trial" for run in runs):
            watch.logged = time.time()

    with mock.patch.object(Mirror, "log", log_and_note):
        (result,) = run_studies([design], watch)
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
    workload, data, scratch = WORKLOADS[arguments.workload], Path(arguments.folder), Path(arguments.scratch)
    study, trials = workload.study(data, arguments.scale), arguments.trials or workload.trials
    options: dict[str, Any] = {"frozen": workload.kind != "training", "address": "local", "yes": True}
    sweep = Sweep(study, arguments.data or data, trials=trials, workspace=scratch / "workspace", **options)
    design = resolve(sweep) if arguments.side == "ours" else _unchecked(sweep)
    design = replace(design, folds=design.folds[:1])
    if arguments.side == "ours":
        found = ours(design, workload.kind, data / STAMPS)
    else:
        from benchmarks import stock

        run = getattr(stock, workload.kind)
        found = run(design, scratch if workload.kind == "sweep" else data, int(arguments.side))
    if workload.kind == "sweep":
        found["steady"] = pace(found.pop("ends"), min(8, trials // 4 * 2))
    elif workload.kind == "training":
        stamps = [float(line) for line in (data / STAMPS).read_text().split()]
        (data / STAMPS).unlink()
        batch_size = list(design.learners.values())[-1].settings()["batch_size"]
        found["steady"] = pace(stamps, len(stamps) // 3) / batch_size
    (scratch / FINDINGS).write_text(json.dumps(found))


def _unchecked(sweep: Sweep) -> ResolvedStudy:
    """A stock script does not check its images first, so it is not charged for that."""
    with mock.patch.object(ImageFiles, "fingerprint", return_value=""):
        return resolve(sweep)


def _usual_count(kind: str) -> int:
    """The baseline's trials at once, or its DataLoader's workers."""
    if kind == "sweep":
        return TRIALS_A_GPU if torch.cuda.is_available() else this_machine().cpus
    return max(this_machine().cpus - 2, 0)


def _from_cold(side: str, data: Path) -> dict[str, float]:
    """`side` is "ours", or the baseline's count."""
    with tempfile.TemporaryDirectory() as scratch:
        hidden = ["--side", side, "--folder", str(data), "--scratch", scratch]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], *hidden],
            check=True,
            stdout=sys.stderr,
            env={**os.environ, "XDG_CACHE_HOME": scratch, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/kernels"},
        )
        return {**json.loads(Path(scratch, FINDINGS).read_text()), "cold": time.perf_counter() - started}


def _show(title: str, kind: str, found: dict[str, float]) -> None:
    steady = f"{found['steady']:.4f} s a trial" if kind == "sweep" else f"{1 / found['steady']:,.1f} img/s"
    quality = "mean loss up to the first report" if kind == "training" else "validation ZSL of the defaults"
    figures = f"{steady} steady, {found['cold']:.1f} s from cold, {quality} {found['quality']:.2f}"
    print(f"{title:>18}: {figures}", flush=True)


def compare(arguments: Namespace) -> bool:
    workload, hardware = WORKLOADS[arguments.workload], describe(default_device())
    print(f"{arguments.workload} at scale {arguments.scale:g} on {hardware}, {this_machine().cpus} cores")
    kind, mine, baselines = workload.kind, None, []
    with tempfile.TemporaryDirectory() as name:
        (data := Path(name) / "data").mkdir()
        workload.write(data, arguments.scale)
        workload.study(data, arguments.scale)  # writes any weights
        if "ours" in arguments.sides:
            _show("ours", kind, mine := _from_cold("ours", data))
        for count in (arguments.at_once or [_usual_count(kind)]) * ("stock" in arguments.sides):
            baselines.append(_from_cold(str(count), data))
            _show(f"stock, {count} {'at once' if kind == 'sweep' else 'loaders'}", kind, baselines[-1])
    if not (mine and baselines):
        return True
    gains = {key: min(each[key] for each in baselines) / mine[key] for key in ("steady", "cold")}
    cold = "" if kind == "training" else f", {gains['cold']:.2f}x from cold"
    theirs = baselines[0]["quality"]
    tolerance = LOSS_TOLERANCE * abs(theirs) if kind == "training" else SCORE_TOLERANCE
    equal = abs(mine["quality"] - theirs) <= tolerance
    print(f"{gains['steady']:.2f}x at steady state{cold}; quality is {'equal' if equal else 'NOT equal'}")
    return equal


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    add("--scale", type=float, default=1.0, help="shrink steps and images, to try a GPU row on a CPU")
    add("--trials", type=int, help="in place of the workload's own number; at least 4")
    add("--data", help="features to use in place of the generated ones")
    add(
        "--at-once",
        type=int,
        nargs="+",
        help="the baseline's trials at once, or its loaders; the best counts",
    )
    add("--sides", nargs="+", choices=["ours", "stock"], default=["ours", "stock"])
    for hidden in ("--side", "--folder", "--scratch"):
        add(hidden, help=SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_side(arguments)
    elif not compare(arguments):
        sys.exit(1)


if __name__ == "__main__":
    main()
