"""A sweep's progress on standard error: a live display on a terminal, and a line a run elsewhere."""

import os
import time
from typing import Any, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from orchestrator.cli.summary import duration, plain_console, print_estimate, show_params
from orchestrator.core.records import Run
from orchestrator.runner.jobs import Job
from orchestrator.search.design import Design
from orchestrator.search.execution import Observer
from orchestrator.search.folds import objective_of
from orchestrator.search.plan import Plan


class Progress(Observer):
    _plan: Plan

    def __init__(self, *, live: bool) -> None:
        # Our own descriptor, as standard error goes to the log file while Ray runs.
        self._file = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
        self._console = plain_console(file=self._file)
        self._wants_live = live and self._console.is_terminal
        self._live: Live | None = None
        self._status, self._runs, self._work_done = "Starting", 0, 0.0
        self._best: dict[str, Run] = {}
        self._objectives: dict[str, str] = {}
        self._started = self._first_job = self._last_job = time.time()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._file.close()

    def planned(self, design: Design, plan: Plan) -> None:
        self._plan = plan
        self._objectives = {step.name: objective_of(design, step) for step in design.steps}
        self._first_job = self._last_job = time.time()
        print_estimate(self._console, plan)
        if self._wants_live:
            options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
            self._live = Live(
                console=self._console, get_renderable=self._render, refresh_per_second=2, **options
            )
            self._live.start()

    def status(self, text: str) -> None:
        if text != self._status and not self._live:
            self._console.print(text)
        self._status = text

    def job_ended(self, job: Job) -> None:
        self._work_done += self._plan.seconds_of(job)
        self._last_job = time.time()

    def run_ended(self, run: Run) -> None:
        self._runs += 1
        if run.kind == "trial" and run.state == "complete":
            best = self._best.get(run.fold)
            if best is None or best.round != run.round or self._score(run) > self._score(best):
                self._best[run.fold] = run
        if run.ended < self._started:
            return
        title = f"[{self._runs}/{self._plan.runs}] {run.fold} {run.round} {run.number}"
        if run.state == "failed":
            self._console.print(f"{title} failed: {(run.error or '?').strip().splitlines()[-1]}")
        elif not self._live:
            score = (
                f", val {self._objectives[run.round]} {self._score(run):.1f}" if run.kind == "trial" else ""
            )
            best_so_far = (
                f" (best {self._score(self._best[run.fold]):.1f})" if score and run.fold in self._best else ""
            )
            self._console.print(f"{title} {run.state}{score}{best_so_far}; {self._time_left()}")

    def warn(self, text: str) -> None:
        self._console.print(f"warning: {text}")

    def _score(self, run: Run) -> float:
        return run.metrics[self._objectives[run.round]]

    def _time_left(self) -> str:
        """The plan's estimate, corrected by the pace so far. A prior damps the first jobs' start-up."""
        prior = self._plan.seconds / 10 + 1e-9
        pace = (self._last_job - self._first_job + prior) / (self._work_done + prior)
        left = (self._plan.seconds - self._work_done) * pace - (time.time() - self._last_job)
        return f"about {duration(left)} left" if left >= 1 else "finishing"

    def _render(self) -> Group:
        elapsed = duration(time.time() - self._started)
        lines = [f"{self._status}: {self._runs} of {self._plan.runs} runs in {elapsed}, {self._time_left()}"]
        lines += [
            f"  {fold}: best val {self._objectives[run.round]} {self._score(run):.1f} in {run.round} "
            f"trial {run.number}  {show_params(run.params)}"
            for fold, run in list(self._best.items())
        ]
        bar = ProgressBar(self._plan.seconds or 1, self._work_done, width=40)
        return Group(Text("\n".join(lines)), bar)
