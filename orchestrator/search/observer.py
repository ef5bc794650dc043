"""How a sweep tells a display how it goes."""

import warnings
from collections.abc import Sequence

from orchestrator.core.records import Run
from orchestrator.runner.jobs import Job
from orchestrator.search.plan import Plan


class Observer:
    """Hears how a sweep goes. This one passes warnings on to Python, and says nothing else."""

    def planned(self, plans: Sequence[Plan]) -> None: ...

    def status(self, text: str) -> None: ...

    def job_ended(self, job: Job) -> None: ...

    def run_ended(self, study: str, run: Run) -> None: ...

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=1)
