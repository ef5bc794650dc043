"""Sending our objects to workers."""

from collections.abc import Iterable
from typing import Any

from ray import cloudpickle

from orchestrator.core.code.modules import class_name
from orchestrator.core.index import claim_package_names
from orchestrator.runner.jobs import Job, JobResult


class Parcel:
    """Opaque to Ray, which would otherwise copy, print and store what is inside."""

    def __init__(self, content: Any) -> None:
        self._pickled = cloudpickle.dumps(content)

    def __repr__(self) -> str:
        return "Parcel"

    def open(self) -> Any:
        claim_package_names()  # Ray puts the driver's folder first on a worker's path
        return cloudpickle.loads(self._pickled)


def refuse_other_code(jobs: Iterable[Job]) -> JobResult | None:
    """A user's stages travel by value. Ours the worker imports, and its copy may not be the driver's."""
    for code in (code for job in jobs for code in job.codes):
        if code.differs_here():
            return JobResult(
                "fatal",
                error=f"A worker's code of {class_name(code.kind)} is not the code that this sweep started "
                "with. Something under models/ was edited since Python imported it, or was changed in "
                "memory alone, or a node has another version; `ray up` syncs them.",
            )
    return None
