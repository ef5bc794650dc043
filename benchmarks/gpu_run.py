"""Run every GPU test and short forms of the GPU benchmarks, most important first, within a time limit."""

import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

ROOT = Path(__file__).parents[1]
MINUTES = 8.5
SECONDS_TO_STOP = 10  # for a part that is out of time to end its Ray
LEAST_SECONDS = 20  # no part can finish in fewer
LINES_IN_SUMMARY = 12
SHRUNK = ["--scale", "0.02"]


@dataclass(frozen=True)
class Part:
    name: str
    arguments: list[str]  # of Python
    share: float  # the most that it may take of the whole time, so that one that hangs leaves some over


def gpu_test_files() -> list[Path]:
    """Only these are collected, since other tests import packages that a GPU host may lack."""
    return sorted(file for file in (ROOT / "tests").rglob("test_*.py") if "mark.gpu" in file.read_text())


def parts(workspace: str, *, shrunk: bool) -> list[Part]:
    def tests(name: str, files: list[Path]) -> Part:
        options = ["-m", "gpu", "-v", "--tb=short", "--no-header", "-p", "no:cacheprovider"]
        options.append("--continue-on-collection-errors")
        return Part(name, ["-m", "pytest", *options, *(str(file.relative_to(ROOT)) for file in files)], 0.4)

    def benchmark(workload: str, *flags: str) -> Part:
        return Part(workload, ["-m", "benchmarks.speed", workload, *flags, *(SHRUNK if shrunk else [])], 0.25)

    of_the_loop = [file for file in gpu_test_files() if file.parent.name == "training"]
    trials = ["--trials", "4" if shrunk else "24"]
    only_ours = ["--sides", "ours"]
    return [
        tests("tests of the loop", of_the_loop),
        Part("doctor", ["-m", "orchestrator.doctor", "--address", "local", "--workspace", workspace], 0.3),
        tests("tests of whole studies", [file for file in gpu_test_files() if file not in of_the_loop]),
        benchmark("dsen", *trials, *only_ours),
        benchmark("resnet50-short", *only_ours),
        benchmark("cocoa", *trials, *only_ours),
        benchmark("resnet101-short", *only_ours),
        benchmark("cumix-short", *only_ours),
    ]


def run_part(part: Part, seconds: float, log: TextIO) -> str:
    """Gives "passed", "failed" or "out of time"."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))  # if it is not installed
    process = subprocess.Popen(
        [sys.executable, *part.arguments],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        return "passed" if process.wait(seconds) == 0 else "failed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the part and what it started. Interrupted, pytest still prints the failures that it has met."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_all(todo: list[Part], seconds: float, folder: Path) -> bool:
    """Write each part's output to log.txt as it comes, and its last lines to summary.txt when it ends."""
    deadline, outcomes = time.monotonic() + seconds, {}
    folder.mkdir(parents=True, exist_ok=True)
    log_file = folder / "log.txt"
    with log_file.open("w", buffering=1) as log, (folder / "summary.txt").open("w", buffering=1) as summary:

        def say(text: str) -> None:
            print(text, file=summary)
            print(text, flush=True)

        for part in todo:
            started = time.monotonic()
            if deadline - started < LEAST_SECONDS:
                outcomes[part.name] = "not run"
                continue
            print(f"== {part.name}: python {' '.join(part.arguments)}", file=log)
            start_of_output = log_file.stat().st_size
            outcomes[part.name] = run_part(part, min(part.share * seconds, deadline - started), log)
            say(f"== {part.name}: {outcomes[part.name]} after {time.monotonic() - started:.0f} s")
            output = log_file.read_bytes()[start_of_output:].decode(errors="replace")
            say("\n".join(output.splitlines()[-LINES_IN_SUMMARY:]))
        say("== In all\n" + "\n".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    return set(outcomes.values()) == {"passed"}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.gpu_run", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for summary.txt and log.txt")
    parser.add_argument("--minutes", type=float, default=MINUTES, help=f"the limit (default: {MINUTES})")
    parser.add_argument("--shrunk", action="store_true", help="try this script on a CPU; GPU tests skip")
    arguments = parser.parse_args()
    from orchestrator.training.gpu_check import machine_has_gpu

    if not arguments.shrunk and not machine_has_gpu():
        parser.error("this machine has no GPU, so its tests would only skip. Add --shrunk to try the script.")
    with TemporaryDirectory() as workspace:
        passed = run_all(parts(workspace, shrunk=arguments.shrunk), 60 * arguments.minutes, arguments.out)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
