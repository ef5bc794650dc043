"""Kill a sweep at random moments, run the same command again, and count what was lost.

Run from the project's folder: python -m benchmarks.soak. This file is also the study that it kills.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from models.backbones import Backbone
from models.baselines.eszsl import ESZSL
from models.baselines.gram import Gram
from orchestrator.core.space import log_uniform
from orchestrator.core.study import Method, Round, Study
from orchestrator.training.context import Context

ROOT = Path(__file__).parents[1]
SHARE_AT_START_UP = 0.2  # of the kills; the others come while trials run
SECONDS_TO_DIE = 120  # two idle agents of Ray outlive a killed driver by a minute


class Counted(ESZSL):
    """ESZSL on toy data takes a millisecond, so nearly every kill lands in the engine."""

    def solve(self, model: Any, context: Context) -> None:
        with Path("solved").open("a") as file:
            file.write(f"{self.γ} {self.λ} {len(context.labels)}\n")
        super().solve(model, context)


study = Study(
    Method("soak", {"backbone": Backbone(prefer_shipped=True), "gram": Gram(), "fit": Counted()}),
    [Round("fit", {"fit.γ": log_uniform(1e-3, 1e3), "fit.λ": log_uniform(1e-3, 1e3)})],
    seeds=1,
)


class Sweeps:
    """One command, run again and again in one folder."""

    def __init__(self, folder: Path, *flags: str) -> None:
        self.folder, self.flags = folder, flags
        folder.mkdir()

    def start(self, *, on_ray: bool) -> subprocess.Popen[bytes]:
        (self.folder / "solved").write_text("")
        command = [sys.executable, "-m", "orchestrator.sweep", "--study", __file__, "--data", "../data"]
        env = {**os.environ, "PYTHONPATH": str(ROOT), "MLFLOW_TRACKING_URI": "", "RAY_ADDRESS": "local"}
        with (self.folder / "output").open("w") as output:
            return subprocess.Popen(
                [*command, "--workspace", "runs", *self.flags, *["--local"] * (not on_ray)],
                cwd=self.folder,
                env=env,
                stdout=output,
                stderr=output,
            )

    def files(self) -> list[Path]:
        return list(self.folder.glob("runs/studies/*/*/runs/*/fit-*/[0-9]*.told.json"))

    def trials(self) -> dict[int, dict[str, Any]]:
        return {run["number"]: run for run in (json.loads(file.read_text()) for file in self.files())}

    def outcome(self) -> object:
        (result,) = self.folder.glob("runs/studies/*/*/result.json")
        trials = {number: (run["params"], run["metrics"]) for number, run in self.trials().items()}
        return trials, json.loads(result.read_text())["test"]

    def reruns(self, finished: dict[int, dict[str, Any]]) -> int:
        """Fits of `finished` trials in the last run, but for the plan's timing and the final seed."""
        fits = [line.split() for line in (self.folder / "solved").read_text().splitlines()]
        final_rows = max((int(rows) for *_, rows in fits), default=0)  # both of those use all rows
        done = {(str(run["params"]["fit.γ"]), str(run["params"]["fit.λ"])) for run in finished.values()}
        return sum((γ, λ) in done and int(rows) < final_rows for γ, λ, rows in fits)

    def processes(self) -> int:
        count = 0
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                count += process.cwd() == str(self.folder)
        return count


def soak(sweeps: Sweeps, trials: int, kills: int, seed: int, share_on_ray: float) -> Counter[str]:
    chance, counts = random.Random(seed), Counter[str]()
    start_up = {False: 10.0, True: 20.0}  # seconds to a run's first new trial, as last seen, by `on_ray`
    for target in [*sorted(chance.randrange(int(0.9 * trials)) for _ in range(kills)), None]:
        early, delay = chance.random() < SHARE_AT_START_UP, chance.random()
        on_ray = chance.random() < share_on_ray
        before, began, sweep = sweeps.trials(), time.monotonic(), sweeps.start(on_ray=on_ray)
        if target is not None:
            if not early:
                wait_for_trials(sweeps, sweep, len(before) + 1)
                start_up[on_ray] = time.monotonic() - began
                wait_for_trials(sweeps, sweep, target)
            time.sleep(delay * (start_up[on_ray] if early else 0.03))
            counts["kills"] += sweep.poll() is None
            sweep.kill()
        if sweep.wait() > 0:
            sys.exit((sweeps.folder / "output").read_text())
        seconds, after = time.monotonic() - began, sweeps.trials()
        counts["finished trials lost or changed"] += sum(after.get(n) != run for n, run in before.items())
        counts["finished trials run again"] += sweeps.reruns(before)
        end = "finished" if target is None else "killed at start-up" if early else "killed"
        print(
            f"{'Ray' if on_ray else 'local'}: {end} after {seconds:.1f} s, with {len(after)} trials stored",
            flush=True,
        )
    deadline = time.monotonic() + SECONDS_TO_DIE
    while sweeps.processes() and time.monotonic() < deadline:
        time.sleep(1)
    counts["processes left behind"] = sweeps.processes()
    return counts


def wait_for_trials(sweeps: Sweeps, sweep: subprocess.Popen[bytes], count: int) -> None:
    while sweep.poll() is None and len(sweeps.files()) < count:
        time.sleep(0.01)  # or the study would run out of trials before the last kills


def main() -> None:
    from orchestrator.tracking.library import MlflowClient
    from tests.toys import write_features

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--on-ray", type=float, default=0.3, help="the share of runs that are not --local")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, budget = Path(name).resolve(), ("--trials", str(options.trials))
        write_features(folder / "data")
        killed, unbroken = Sweeps(folder / "killed", *budget), Sweeps(folder / "unbroken", *budget)
        counts = soak(killed, options.trials, options.kills, options.seed, options.on_ray)
        unbroken.start(on_ray=False).wait()
        if unbroken.reruns(unbroken.trials()) != options.trials:
            sys.exit("The count of fits is broken: it does not see each trial of an unbroken run once.")
        client = MlflowClient(f"sqlite:///{killed.folder}/runs/mlflow.db")
        experiments = [each.experiment_id for each in client.search_experiments()]
        runs = client.search_runs(experiments, max_results=50_000)
        records = {run.data.tags["record"] for run in runs}
        counts["complete trials"] = sum(run["state"] == "complete" for run in killed.trials().values())
        counts["MLflow runs missing"] = options.trials + 2 - len(records)  # with the seed and the fold
        counts["MLflow runs duplicated"] = len(runs) - len(records)
        counts["MLflow runs not finished"] = sum(run.info.status != "FINISHED" for run in runs)
        counts["differs from an unbroken run"] = int(killed.outcome() != unbroken.outcome())
    print(json.dumps(counts, indent=1))
    sys.exit(+counts != +Counter({"kills": options.kills, "complete trials": options.trials}))


if __name__ == "__main__":
    main()
