"""A sweep's progress on standard error: a live display on a terminal, and a line a run elsewhere."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from orchestrator.core import outages
from orchestrator.core.options import Options
from orchestrator.core.records import Run
from orchestrator.display.console import plain_console
from orchestrator.display.summary import duration, print_estimate, show_params
from orchestrator.runner.jobs import Job
from orchestrator.search.counting import PlanLine
from orchestrator.search.observer import Observer
from orchestrator.search.plan import Plan

FOLDS_SHOWN = 10


class Clock:
    """The plans' estimate of the time left, corrected by the pace so far. Without one, jobs count alike."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._is_timed = all(plan.is_timed for plan in plans)
        self._jobs: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}
        for plan in plans:
            self._jobs.update(plan.jobs)
            for name, count in plan.jobs.items():
                each = plan.job_seconds.get(name, 0.0) if self._is_timed else 1.0
                self._seconds[name] = self._seconds.get(name, 0.0) + each * count
        self.total, self.done = sum(self._seconds.values()), 0.0
        self._started = self._last_job = time.time()

    def job_ended(self, name: str) -> None:
        self.done += self._seconds.get(name, 0.0) / max(self._jobs[name], 1)
        self._last_job = time.time()

    def __str__(self) -> str:
        if not (self._is_timed or self.done):
            return "time left not yet known"
        prior = self.total / 10 + 1e-9 if self._is_timed else 0.0  # damps the first jobs' start-up
        pace = (self._last_job - self._started + prior) / (self.done + prior)
        left = (self.total - self.done) * pace - (time.time() - self._last_job)
        return f"about {duration(left)} left" if left >= 1 else "little time left"


@dataclass
class Tally:
    total: int
    done: int = 0

    def __str__(self) -> str:
        return f"{self.done} of {self.total}"


class _AsWarnings(logging.Handler):
    """Shows what is logged, which would otherwise go to the log file while Ray runs."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        self._observer.warn(record.getMessage())


class Progress(Observer):
    """With `shown` False it only passes warnings on. In a debugger's terminal, `live` would be in the way."""

    def __init__(self, *, live: bool, shown: bool = True) -> None:
        self._in_notebook = Console().is_jupyter
        # Our own stream, as standard error goes to the log file while Ray runs.
        self._file = sys.stderr if self._in_notebook else os.fdopen(os.dup(2), "w", 1, errors="replace")
        self._console = plain_console(file=self._file, force_jupyter=False, quiet=not shown)
        self._wants_live = live and shown and self._console.is_terminal and not self._in_notebook
        self._raises_warnings = False
        self._live: Live | None = None
        self._status, self._clock = "Starting", Clock([])
        self._runs, self._threshold_trials = Tally(0), Tally(0)
        self._rounds: dict[tuple[str, str | None], PlanLine] = {}  # by study and round
        self._best: dict[str, tuple[float, Run, str]] = {}  # by fold, the most recently improved last
        self._has_many_studies = False
        self._started = time.time()
        self._outages = _AsWarnings(self)

    @classmethod
    def for_python(cls, options: Options, shown: bool | None) -> Self:
        """By default it is shown in a terminal or a notebook. Warnings are Python's own."""
        if shown is None:
            shown = os.isatty(2) or Console().is_jupyter
        progress = cls(live=not (options.local or options.debug), shown=shown)
        progress._raises_warnings = True
        return progress

    def __enter__(self) -> Self:
        outages.LOGGER.addHandler(self._outages)
        return self

    def __exit__(self, *_: object) -> None:
        outages.LOGGER.removeHandler(self._outages)
        if self._live:
            self._live.stop()
        if not self._in_notebook:
            self._file.close()

    def planned(self, plans: Sequence[Plan]) -> None:
        self._clock, self._runs = Clock(plans), Tally(sum(plan.runs for plan in plans))
        self._threshold_trials = Tally(sum(plan.threshold_trials for plan in plans))
        for plan in plans:
            self._rounds |= {(plan.study, item.round): item for item in plan.items}
            print_estimate(self._console, plan)
        self._has_many_studies = len(plans) > 1
        if len(plans) > 1 and all(plan.is_timed for plan in plans):
            self._console.print(f"In all: {duration(self._clock.total)} of computing.", style="bold")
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
        self._clock.job_ended(job.name)

    def run_ended(self, study: str, run: Run) -> None:
        is_threshold = run.kind == "trial" and self._rounds[study, run.round].is_threshold
        tally = self._threshold_trials if is_threshold else self._runs
        tally.done += 1
        fold, scores = f"{study} {run.fold}" if self._has_many_studies else run.fold, ""
        if run.kind == "trial" and run.state != "failed":
            objective = str(self._rounds[study, run.round].objective)
            score, best = run.metrics[objective], self._best.get(fold)
            if run.state == "complete" and (best is None or best[1].round != run.round or score > best[0]):
                self._best.pop(fold, None)
                self._best[fold] = best = score, run, objective
            scores = f", val {objective} {score:.1f}" + (f" (best {best[0]:.1f})" if best else "")
        if run.ended < self._started:
            return
        count = f"{'threshold ' if is_threshold else ''}{tally.done}/{tally.total}"
        title = f"[{count}] {fold} {run.round} {run.number}"
        if run.state == "failed":
            self._console.print(f"{title} failed: {(run.error or '?').strip().splitlines()[-1]}")
        elif not self._live:
            self._console.print(f"{title} {run.state}{scores}; {self._clock}")

    def warn(self, text: str) -> None:
        if not self._raises_warnings:
            self._console.print(f"warning: {text}")
            return
        with redirect_stderr(self._file):
            super().warn(text)

    def _render(self) -> Group:
        elapsed = duration(time.time() - self._started)
        done = f"{self._runs} training runs"
        if self._threshold_trials.total:
            done += f" and {self._threshold_trials} threshold trials"
        lines = [f"{self._status}: {done} in {elapsed}, {self._clock}"]
        lines += [
            f"  {fold}: best val {objective} {score:.1f} in {run.round} {run.number}, "
            + show_params(run.params)
            for fold, (score, run, objective) in sorted(list(self._best.items())[-FOLDS_SHOWN:])
        ]
        return Group(Text("\n".join(lines)), ProgressBar(self._clock.total or 1, self._clock.done, width=40))


@contextmanager
def watching(options: Options, *, as_json: bool) -> Iterator[Progress]:
    """Whatever a method prints must not end up inside the JSON."""
    live = not (options.local or options.debug)
    with redirect_stdout(sys.stderr if as_json else sys.stdout), Progress(live=live) as progress:
        yield progress
