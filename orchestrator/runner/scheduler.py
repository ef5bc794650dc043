"""From wanted results to the jobs that are missing, each run once."""

import itertools
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.core.artifacts import WEIGHTS, find_artifact, write_artifact
from orchestrator.core.defaults import STALL_MINUTES
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.core.store import StorageError, Store
from orchestrator.runner.jobs import ExtractJob, FeatureSet, ImageSet, Job, JobResult, TrainJob
from orchestrator.runner.keys import Keys
from orchestrator.runner.tasks import Routine, SweepFailed, Tasks, Ticket
from orchestrator.runner.watchdog import Stall, forget_stall, read_stall
from orchestrator.training.checkpoint import saved_progress

MAX_LOSSES = 3  # of a job that ran alone, with no new checkpoint between them, before it counts as failed


class InputFailed(SweepFailed):
    """A backbone or the data could not be read, for a cause that the user can put right."""

    exit_status = 2


@dataclass(eq=False)
class Entry:
    job: Job
    ticket: Ticket[JobResult]
    alone: bool = False
    losses: int = 0
    progress: float = 0.0  # at its last loss


class Scheduler:
    """Studies ask it for results, and whatever runs jobs takes packs from it and hands back outcomes."""

    def __init__(
        self,
        store: Store,
        keys: Sequence[Keys],
        on_status: Callable[[str], None],
        on_job: Callable[[Job], None],
        on_warning: Callable[[str], None] = warnings.warn,
        stall_seconds: float = STALL_MINUTES * 60,
    ) -> None:
        self.store, self.tasks, self.stall_seconds = store, Tasks(), stall_seconds
        self._on_warning = on_warning
        self._reported: set[str] = set()
        self._chains, self._on_status, self._on_job = keys, on_status, on_job
        self._queues: dict[bool, list[Entry]] = {False: [], True: []}
        self._started: dict[Hashable, Ticket[JobResult]] = {}
        self._latest: dict[str, Ticket[JobResult]] = {}  # the last request for each key
        self._provided: dict[str, SweepFailed | None] = {}  # the inputs asked for, with any failure

    def obtain(self, job: TrainJob) -> Routine[JobResult]:
        """The outcome of the job's stage, from the workspace or by running it and whatever it lacks."""
        return self._once((job.key, job.keep_weights, job.pruning), lambda: self._in_turn(job))

    def waiting(self, on_images: bool) -> int:
        return len(self._queues[on_images])

    def take(self, on_images: bool, limit: int) -> list[Entry]:
        """Up to `limit` jobs of one stage, longest waiting first."""
        queue = self._queues[on_images]
        pack = queue[:1]
        if limit > 1 and pack and not pack[0].alone:
            alike = (each for each in queue if each.job.name == pack[0].job.name and not each.alone)
            pack = list(itertools.islice(alike, limit))
        for entry in pack:
            queue.remove(entry)
        if pack:
            self._on_status(f"Running {pack[0].job.name}")
        return pack

    def show_progress(self, running: list[Entry]) -> None:
        shares = [(entry.job.name, saved_progress(self.store, entry.job.key)) for entry in running]
        if any(share for _, share in shares):
            self._on_status("Running " + ", ".join(f"{name} ({share:.0%} saved)" for name, share in shares))

    def report_stall(self, key: str, stall: Stall) -> None:
        if key not in self._reported:
            self._reported.add(key)
            self._on_warning(
                f"{key} has made no progress for {stall.seconds / 60:.3g} min, and fails after "
                f"{self.stall_seconds / 60:.3g} (--stall-minutes). It stands here:\n{stall.stack.rstrip()}"
            )

    def look_for_stalls(self, running: list[Entry]) -> None:
        """Report what workers in other processes have noted."""
        for entry in running:
            if stall := read_stall(self.store, entry.job.key):
                self.report_stall(entry.job.key, stall)

    def finish(self, pack: list[Entry], outcomes: list[JobResult]) -> None:
        for entry, outcome in zip(pack, outcomes, strict=True):
            if outcome.state == "fatal":
                raise StorageError(outcome.error)
            if outcome.state in ("lost", "evicted", "needs features"):
                outcome = self._left_behind(entry.job) or outcome
            # A long stage may be pre-empted often, and Ray cannot always tell that from a crash.
            if (
                outcome.state == "lost"
                and (saved := saved_progress(self.store, entry.job.key)) > entry.progress
            ):
                entry.progress, entry.losses = saved, 0
            entry.losses += outcome.state == "lost" and len(pack) == 1
            if outcome.state in ("lost", "evicted") and entry.losses < MAX_LOSSES:
                entry.alone |= outcome.state == "lost"
                self._queues[entry.job.on_images].insert(0, entry)
            else:
                self._on_job(entry.job)
                self.tasks.deliver(
                    entry.ticket, replace(outcome, state="failed") if outcome.state == "lost" else outcome
                )
        self.tasks.advance()

    def _left_behind(self, job: Job) -> JobResult | None:
        """How a job ended by itself, before its worker did: with its result, or by stalling."""
        if stall := read_stall(self.store, job.key):
            forget_stall(self.store, job.key)
            if stall.given_up:
                return JobResult("failed", error=str(stall))
        return self._stored(job) if isinstance(job, TrainJob) else None

    def _once(self, identity: Hashable, routine: Callable[[], Routine[JobResult]]) -> Routine[JobResult]:
        if identity not in self._started:
            self._started[identity] = self.tasks.start(routine())
        return self._started[identity].wait()

    def _run(self, job: Job) -> Routine[JobResult]:
        entry = Entry(job, Ticket())
        self._queues[job.on_images].append(entry)
        return entry.ticket.wait()

    def _in_turn(self, job: TrainJob) -> Routine[JobResult]:
        """Requests for one key wait for each other, since the first one's result may serve the next."""
        before = self._latest.get(job.key)
        self._latest[job.key] = turn = self.tasks.start(self._learn(job, before))
        return (yield from turn.wait())

    def _stored(self, job: TrainJob) -> JobResult | None:
        """A stored result is judged as if it had just run, so the cache cannot change a search."""
        stored = find_artifact(self.store, job.key)
        if stored is None or (job.keep_weights and WEIGHTS not in stored.files):
            return None
        facts = {name: stored.info[name] for name in ("curve", "started", "ended", "hardware")}
        if job.pruning and (cut := job.pruning.cut(facts["curve"])):
            return JobResult("pruned", **{**facts, "curve": cut})
        return JobResult("complete", **facts)

    def _learn(self, job: TrainJob, after: Ticket[JobResult] | None) -> Routine[JobResult]:
        if after:
            with suppress(SweepFailed):
                yield from after.wait()
        resolved = job.chain[-1]
        if stored := self._stored(job):
            self._record_code(job)
            return stored
        self._provide(job.split)
        for end in range(1, len(job.chain)):
            earlier = yield from self.obtain(
                replace(job, chain=job.chain[:end], keep_weights=True, pruning=None)
            )
            if earlier.state != "complete":
                return replace(earlier, curve=[])
        outcome = JobResult("needs features")
        if job.on_images:
            self._provide_images(resolved.features, job.images)
            outcome = yield from self._run(job)
        if outcome.state == "needs features":
            extract = partial(self._features, resolved.features, job.images)
            outcome = yield from self._once(resolved.features.key, extract)
            if outcome.state == "complete":
                outcome = yield from self._run(job)
        if outcome.state != "failed":
            self._record_code(job)
        return outcome

    def _features(self, features: FeatureSet, images: ImageSet | None) -> Routine[JobResult]:
        if images is None:
            self._provide(features.parts[0])
            return JobResult("complete")
        missing = [part for part, key in enumerate(features.parts) if not find_artifact(self.store, key)]
        if missing:
            self._provide_images(features, images)
        for running in [self._run(ExtractJob(features, part, images)) for part in missing]:
            outcome = yield from running
            if outcome.state != "complete":
                return replace(outcome, error=f"Extracting features failed:\n{outcome.error}")
            self._record(images.backbone)
        return JobResult("complete")

    def provide_backbone(self, job: TrainJob) -> None:
        """Make sure that the workspace has the pretrained weights that the job's chain starts from."""
        if weights := job.chain[0].features.weights:
            self._provided.pop(weights, None)
            self._provide(weights)

    def _provide_images(self, features: FeatureSet, images: ImageSet | None) -> None:
        assert images and features.weights
        self._provide(features.weights)
        self._provide(images.key)

    def _record_code(self, job: TrainJob) -> None:
        for resolved in job.chain:
            self._record(resolved.stage)
        if job.images:
            self._record(job.images.backbone)

    def _record(self, stage: Stage) -> None:
        for keys in self._chains:
            keys.revisions.record(stage)

    def _provide(self, key: str) -> None:
        if key not in self._provided:
            self._provided[key] = None if find_artifact(self.store, key) else self._copy_in(key)
        if failure := self._provided[key]:
            raise failure

    def _copy_in(self, key: str) -> SweepFailed | None:
        source = next(keys.sources[key] for keys in self._chains if key in keys.sources)
        self._on_status(source.title)
        try:
            write_artifact(self.store, key, source.files())
        except StorageError:
            raise
        except UserError as error:
            return InputFailed(str(error))
        except Exception:
            return SweepFailed(f"{source.title} failed:\n{traceback.format_exc()}")
        return None
