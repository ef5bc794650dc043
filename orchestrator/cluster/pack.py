"""A pack of jobs on its way to a Ray worker."""

from pathlib import Path
from typing import Any

from ray import cloudpickle

from orchestrator.cluster.resources import Resources
from orchestrator.core.code.modules import class_name
from orchestrator.core.errors import UserError
from orchestrator.core.index import claim_package_names
from orchestrator.core.store import Store
from orchestrator.runner.jobs import Job, JobResult
from orchestrator.training.device import assigned_device

SIGNS_OF_EVICTION = ("node has died", "node was terminated", "preempt")  # in the text of Ray's errors


class Pack:
    """Jobs of one stage, with all that a worker needs to run them.

    The jobs stay pickled until they are asked for, since Tune copies a trial's config many times.
    """

    def __init__(
        self, jobs: list[Job], store: Store, resources: Resources, stall_seconds: float, scratch: Path
    ) -> None:
        self._pickled_jobs = cloudpickle.dumps(jobs)
        self.store, self.resources, self.stall_seconds, self.scratch = (
            store,
            resources,
            stall_seconds,
            scratch,
        )

    def load_jobs(self) -> list[Job]:
        return unpickle(self._pickled_jobs)


def unpickle(pickled: bytes) -> Any:
    """Load what the driver sent. Ray puts the driver's folder first on the path, where it may hide ours."""
    claim_package_names()
    return cloudpickle.loads(pickled)


def refuse_unfit_worker(pack: Pack, jobs: list[Job]) -> JobResult | None:
    """A fatal result if this worker cannot use the GPU that it was given, or has other code."""
    try:
        assigned_device(pack.resources.gpus)
    except UserError as error:
        return JobResult("fatal", error=str(error))
    return refuse_other_code(jobs)


def refuse_other_code(jobs: list[Job]) -> JobResult | None:
    """A fatal result if this worker's copy of a stage is not the driver's.

    A user's stages are sent with the job, but a worker imports the built-in ones from its own disk.
    """
    for code in (code for job in jobs for code in job.codes):
        if code.differs_here():
            return JobResult(
                "fatal",
                error=f"A worker's code of {class_name(code.kind)} is not the code that this sweep started "
                "with. Something under models/ was edited since Python imported it, or was changed in "
                "memory alone, or a node has another version; `ray up` syncs them.",
            )
    return None


def result_of_lost_worker(error: str) -> JobResult:
    """The result of a job whose worker ended with this error from Ray."""
    node_is_gone = any(sign in error.lower() for sign in SIGNS_OF_EVICTION)
    return JobResult("evicted" if node_is_gone else "lost", error=error)
