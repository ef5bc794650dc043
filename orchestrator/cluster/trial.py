"""One Tune trial: its name, its config and results, and the actor that runs its pack."""

import threading
import time
from concurrent import futures
from typing import Any

import ray
import torch
from ray import tune

from orchestrator.cluster.pack import Pack, refuse_unfit_worker
from orchestrator.core.records import Curve
from orchestrator.runner.jobs import Job, JobKind, JobResult, TrainJob
from orchestrator.runner.watchdog import Watchdog
from orchestrator.runner.worker import run_pack
from orchestrator.training.device import assigned_device

SECONDS_BETWEEN_RESULTS = 1.0


def trial_name(jobs: list[Job]) -> str:
    """One job is named with its searched settings. Of several, only the titles fit."""
    if len(jobs) > 1:
        return f"{len(jobs)} jobs: " + "; ".join(_title(job) for job in jobs)
    settings = [
        f"{path}={value:.3g}" if isinstance(value, float) else f"{path}={value}"
        for path, value in _params(jobs[0]).items()
    ]
    return f"{_title(jobs[0])} ({', '.join(settings)})" if settings else _title(jobs[0])


def trial_settings(jobs: list[Job]) -> dict[str, Any]:
    return _by_title(jobs, [_params(job) for job in jobs])


def _title(job: Job) -> str:
    """A run's title, with the stage if the title lacks it: all the stages of a run share one title."""
    if not job.title:
        return job.key
    return job.title if job.name in job.title else f"{job.title}, {job.name}"


def _params(job: Job) -> dict[str, Any]:
    return dict(job.params) if isinstance(job, TrainJob) else {}


def _by_title(jobs: list[Job], values: list[dict[str, Any]]) -> dict[str, Any]:
    """One job's values as they are, or each job's under its title."""
    if len(jobs) == 1:
        return values[0]
    return {_title(job): own for job, own in zip(jobs, values, strict=True)}


class PackRunner(tune.Trainable):
    """Runs a pack in a thread, so that training never waits for Tune, and gives a result each second.

    A result has the jobs' latest metrics. For the driver it has "curves", and at the end "job_results".
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._jobs: list[Job] = []
        self._curves: dict[str, Curve] = {}  # by the job's key
        self._results: futures.Future[list[JobResult]] = futures.Future()
        self._actor = ray.get_runtime_context().current_actor
        threading.Thread(target=self._work, args=(config["pack"],), daemon=True).start()
        self._plan_next_result()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        self.wait_until_due()
        if not self._results.done():
            self._plan_next_result()
            return self._progress()
        results = self._results.result()
        for job, result in zip(self._jobs, results, strict=True):
            if result.curve:  # the last reports of a Train worker may still be on their way
                self.note_curve(job.key, result.curve)
        return {**self._progress(), "job_results": results, "done": True}

    def note_curve(self, key: str, curve: Curve) -> None:
        self._curves[key] = curve

    def wait_until_due(self) -> None:
        """Return when the pack has ended, or it is time for the next result."""
        futures.wait([self._results], timeout=max(self._due - time.monotonic(), 0))

    def _plan_next_result(self) -> None:
        self._due = time.monotonic() + SECONDS_BETWEEN_RESULTS
        # Ray cannot rename a reused actor, but a call can have any name. So the actor waits in a call to
        # itself, which the dashboard and the state API list as a running task with the trial's name.
        self._actor.wait_until_due.options(name=f"PackRunner: {self.trial_name}").remote()

    def _progress(self) -> dict[str, Any]:
        jobs = self._jobs
        curves = [self._curves.get(job.key, []) for job in jobs]
        return {**_by_title(jobs, [curve[-1] if curve else {} for curve in curves]), "curves": curves}

    def _work(self, pack: Pack) -> None:
        try:
            self._jobs = pack.load_jobs()
            self._results.set_result(self._run(pack, self._jobs))
        except BaseException as error:  # `step` raises it, and Tune then replaces this actor
            self._results.set_exception(error)

    def _run(self, pack: Pack, jobs: list[Job]) -> list[JobResult]:
        if jobs[0].kind is JobKind.IMAGES:
            from orchestrator.cluster.train import (
                run_on_train,  # slow to import, and features need none of it
            )

            return run_on_train(pack, jobs, self._actor)
        if refusal := refuse_unfit_worker(pack, jobs):
            return [refusal] * len(jobs)
        torch.set_num_threads(max(pack.resources.cpus, 1))
        return run_pack(
            pack.store,
            jobs,
            assigned_device(pack.resources.gpus),
            watchdog=Watchdog(pack.store, pack.stall_seconds),
            on_report=lambda job, curve: self.note_curve(job.key, curve),
        )
