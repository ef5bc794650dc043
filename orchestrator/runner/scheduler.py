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
from orchestrator.runner.chains import Chains
from orchestrator.runner.jobs import Extract, FeatureSet, ImageSet, Job, Learn, Outcome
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
    ticket: Ticket[Outcome]
    alone: bool = False
    losses: int = 0
    progress: float = 0.0  # at its last loss


class Scheduler:
    """Studies ask it for results, and whatever runs jobs takes packs from it and hands back outcomes."""

    def __init__(
        self,
        store: Store,
        chains: Sequence[Chains],
        on_status: Callable[[str], None],
        on_job: Callable[[Job], None],
        on_warning: Callable[[str], None] = warnings.warn,
        stall_seconds: float = STALL_MINUTES * 60,
    ) -> None:
        self.store, self.tasks, self.stall_seconds = store, Tasks(), stall_seconds
        self._on_warning = on_warning
        self._reported: set[str] = set()
        self._chains, self._on_status, self._on_job = chains, on_status, on_job
        self._queues: dict[bool, list[Entry]] = {False: [], True: []}
        self._started: dict[Hashable, Ticket[Outcome]] = {}
        self._latest: dict[str, Ticket[Outcome]] = {}  # the last request for each key
        self._provided: dict[str, SweepFailed | None] = {}  # the inputs asked for, with any failure

    def obtain(self, job: Learn) -> Routine[Outcome]:
        """The outcome of the job's stage, from the workspace or by running it and whatever it lacks."""
        return self._once((job.key, job.keep_weights, job.bars), lambda: self._in_turn(job))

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

    def finish(self, pack: list[Entry], outcomes: list[Outcome]) -> None:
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

    def _left_behind(self, job: Job) -> Outcome | None:
        """How a job ended by itself, before its worker did: with its result, or by stalling."""
        if stall := read_stall(self.store, job.key):
            forget_stall(self.store, job.key)
            if stall.given_up:
                return Outcome("failed", error=str(stall))
        return self._stored(job) if isinstance(job, Learn) else None

    def _once(self, identity: Hashable, routine: Callable[[], Routine[Outcome]]) -> Routine[Outcome]:
        if identity not in self._started:
            self._started[identity] = self.tasks.start(routine())
        return self._started[identity].wait()

    def _run(self, job: Job) -> Routine[Outcome]:
        entry = Entry(job, Ticket())
        self._queues[job.on_images].append(entry)
        return entry.ticket.wait()

    def _in_turn(self, job: Learn) -> Routine[Outcome]:
        """Requests for one key wait for each other, since the first one's result may serve the next."""
        before = self._latest.get(job.key)
        self._latest[job.key] = turn = self.tasks.start(self._learn(job, before))
        return (yield from turn.wait())

    def _stored(self, job: Learn) -> Outcome | None:
        """A stored result is judged as if it had just run, so the cache cannot change a search."""
        stored = find_artifact(self.store, job.key)
        if stored is None or (job.keep_weights and WEIGHTS not in stored.files):
            return None
        facts = {name: stored.info[name] for name in ("curve", "started", "ended", "hardware")}
        if job.bars and (cut := job.bars.cut(facts["curve"])):
            return Outcome("pruned", **{**facts, "curve": cut})
        return Outcome("complete", **facts)

    def _learn(self, job: Learn, after: Ticket[Outcome] | None) -> Routine[Outcome]:
        if after:
            with suppress(SweepFailed):
                yield from after.wait()
        link = job.links[-1]
        if stored := self._stored(job):
            self._record_code(job)
            return stored
        self._provide(job.split)
        for end in range(1, len(job.links)):
            earlier = yield from self.obtain(
                replace(job, links=job.links[:end], keep_weights=True, bars=None)
            )
            if earlier.state != "complete":
                return replace(earlier, curve=[])
        outcome = Outcome("needs features")
        if job.on_images:
            self._provide_images(link.features, job.images)
            outcome = yield from self._run(job)
        if outcome.state == "needs features":
            extract = partial(self._features, link.features, job.images)
            outcome = yield from self._once(link.features.key, extract)
            if outcome.state == "complete":
                outcome = yield from self._run(job)
        if outcome.state != "failed":
            self._record_code(job)
        return outcome

    def _features(self, features: FeatureSet, images: ImageSet | None) -> Routine[Outcome]:
        if images is None:
            self._provide(features.parts[0])
            return Outcome("complete")
        missing = [part for part, key in enumerate(features.parts) if not find_artifact(self.store, key)]
        if missing:
            self._provide_images(features, images)
        for running in [self._run(Extract(features, part, images)) for part in missing]:
            outcome = yield from running
            if outcome.state != "complete":
                return replace(outcome, error=f"Extracting features failed:\n{outcome.error}")
            self._record(images.backbone)
        return Outcome("complete")

    def provide_backbone(self, job: Learn) -> None:
        """Make sure that the workspace has the pretrained weights that the job's chain starts from."""
        if weights := job.links[0].features.weights:
            self._provided.pop(weights, None)
            self._provide(weights)

    def _provide_images(self, features: FeatureSet, images: ImageSet | None) -> None:
        assert images and features.weights
        self._provide(features.weights)
        self._provide(images.key)

    def _record_code(self, job: Learn) -> None:
        for link in job.links:
            self._record(link.stage)
        if job.images:
            self._record(job.images.backbone)

    def _record(self, stage: Stage) -> None:
        for chains in self._chains:
            chains.revisions.record(stage)

    def _provide(self, key: str) -> None:
        if key not in self._provided:
            self._provided[key] = None if find_artifact(self.store, key) else self._copy_in(key)
        if failure := self._provided[key]:
            raise failure

    def _copy_in(self, key: str) -> SweepFailed | None:
        source = next(chains.sources[key] for chains in self._chains if key in chains.sources)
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
