"""Sweeps from Python."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.options import Options
from orchestrator.core.result import Result
from orchestrator.display.progress import Progress
from orchestrator.search.execution import plan_studies, run_study
from orchestrator.search.fetching import fetch_study
from orchestrator.search.plan import Plan
from orchestrator.search.resolving import resolve


@dataclass(frozen=True)
class Sweep(Options):
    """A search of a study's settings on validation data, and the test of the winner.

    `study` is a name such as "dsen_cub", a study file, a Study, or a function from a Situation to a Study.
    The other arguments are the flags of `python -m orchestrator.sweep`.
    """

    def plan(self) -> Plan:
        """What `run` would do, and what it would cost. Nothing is downloaded, or stored in the workspace."""
        return plan_studies([resolve(self, dry=True)])[0]

    def fetch(self) -> dict[str, Path]:
        """Download what `run` would, so that it needs no network. Gives the place of each thing."""
        return fetch_study(self)

    def run(self, *, progress: bool | None = None) -> Result:
        """Run the study, or what is left of it. By default, a terminal or notebook shows its progress."""
        with Progress.for_python(self, shown=progress) as observer:
            return run_study(resolve(self), observer)
