"""From wanted results to the jobs that are missing, each run once."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from orchestrator.core.artifacts import WEIGHTS, find_artifact, write_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.core.store import StorageError, Store
from orchestrator.runner.chains import Chains
from orchestrator.runner.jobs import Extract, FeatureSet, ImageSet, Job, Learn, Outcome
from orchestrator.runner.tasks import Routine, Tasks, Ticket
from orchestrator.training.checkpoint import saved_progress

MAX_LOSSES = 3  # of a job that ran alone, with no new checkpoint between them, before it counts as failed


class SweepFailed(UserError):
    """Work that the study cannot do without has failed."""

    exit_status = 1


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
    ) -> None:
        self.store, self.tasks = store, Tasks()
        self._chains, self._on_status, self._on_job = chains, on_status, on_job
        self._queues: dict[bool, list[Entry]] = {False: [], True: []}
        self._started: dict[Hashable, Ticket[Outcome]] = {}
        self._latest: dict[str, Ticket[Outcome]] = {}  # the last request for each key
        self._present: set[str] = set()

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

    def finish(self, pack: list[Entry], outcomes: list[Outcome]) -> None:
        for entry, outcome in zip(pack, outcomes, strict=True):
            if outcome.state == "fatal":
                raise StorageError(outcome.error)
            if outcome.state in ("lost", "evicted") and isinstance(entry.job, Learn):
                outcome = self._stored(entry.job) or outcome  # it may have ended before its pack died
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

    def _once(self, identity: Hashable, routine: Callable[[], Routine[Outcome]]) -> Routine[Outcome]:
        if identity not in self._started:
            self._started[identity] = self.tasks.start(routine())
        return self._started[identity].wait()

    def _run(self, job: Job) -> Routine[Outcome]:
        entry = Entry(job, Ticket())
        self._queues[job.on_images].append(entry)
        return entry.ticket.wait()

    def _in_turn(self, job: Learn) -> Routine[Outcome]:
        """Side by side, a job that drops its weights could replace the result of one that keeps them."""
        before, turn = self._latest.get(job.key), Ticket[Outcome]()
        self._latest[job.key] = turn
        if before:
            yield from before.wait()
        outcome = yield from self._learn(job)
        self.tasks.deliver(turn, outcome)
        return outcome

    def _stored(self, job: Learn) -> Outcome | None:
        """A stored result is judged as if it had just run, so the cache cannot change a search."""
        stored = find_artifact(self.store, job.key)
        if stored is None or (job.keep_weights and WEIGHTS not in stored.files):
            return None
        facts = {name: stored.info[name] for name in ("curve", "started", "ended", "hardware")}
        if job.bars and (cut := job.bars.cut(facts["curve"])):
            return Outcome("pruned", **{**facts, "curve": cut})
        return Outcome("complete", **facts)

    def _learn(self, job: Learn) -> Routine[Outcome]:
        link = job.links[-1]
        if stored := self._stored(job):
            self._record_code(link.stage)
            return stored
        self._provide(job.split)
        for end in range(1, len(job.links)):
            earlier = yield from self.obtain(
                replace(job, links=job.links[:end], keep_weights=True, bars=None)
            )
            if earlier.state != "complete":
                return replace(earlier, curve=[])
        if job.on_images:
            self._provide_images(link.features, job.images)
        else:
            yield from self._once(link.features.key, lambda: self._features(link.features, job.images))
        outcome = yield from self._run(job)
        if outcome.state != "failed":
            self._record_code(link.stage)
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
                raise SweepFailed(f"Extracting features failed:\n{outcome.error}")
        return Outcome("complete")

    def _provide_images(self, features: FeatureSet, images: ImageSet | None) -> None:
        assert images and features.weights
        self._provide(features.weights)
        self._record_code(images.backbone)
        self._provide(images.key)

    def _record_code(self, stage: Stage) -> None:
        for chains in self._chains:
            chains.revisions.record(stage)

    def _provide(self, key: str) -> None:
        if key not in self._present and not find_artifact(self.store, key):
            source = next(chains.sources[key] for chains in self._chains if key in chains.sources)
            self._on_status(source.title)
            write_artifact(self.store, key, source.files())
        self._present.add(key)
