"""One fold of a study: its rounds on validation data, then the winner's seeds on test data."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from orchestrator.core.artifacts import find_artifact, open_artifact
from orchestrator.core.budget import Budget, Trials
from orchestrator.core.errors import UserError
from orchestrator.core.hashing import derive_seed, digest
from orchestrator.core.metrics import Metrics, Predictions, best_threshold, evaluate, interval, mean_metrics
from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Run, winner
from orchestrator.core.space import Distribution, Range
from orchestrator.core.study import Params
from orchestrator.data.folds import Fold, Split
from orchestrator.runner.jobs import JobResult, PruningLevels, TrainJob
from orchestrator.runner.scheduler import Scheduler, SweepFailed
from orchestrator.runner.tasks import Routine, Ticket
from orchestrator.search.export import forget_damaged_sources, has_model, save_model
from orchestrator.search.proposals import Proposer, known_results
from orchestrator.search.pruning import Medians
from orchestrator.search.resolved import ResolvedRound, ResolvedStudy

FAILURES_BEFORE_STOPPING = 3  # at least; a round stops once its whole first window has failed


def objective_of(design: ResolvedStudy, step: ResolvedRound) -> str:
    return "H" if step.is_threshold else design.objective


def stored_trials(design: ResolvedStudy, fold: Fold, step: ResolvedRound, earlier: Params) -> dict[int, Run]:
    """The finished trials within the budget, but for failures that may not happen again.

    If every trial failed, the cause was not their settings, so they all run again.
    """
    runs = [run for run in design.folder.runs(fold.name, step.series(earlier)) if run.number < step.budget]
    if not any(run.state == "complete" for run in runs):
        return {}
    return {run.number: run for run in runs if run.state != "failed" or run.is_lasting}


def final_series(design: ResolvedStudy, params: Params) -> str:
    return f"final-{digest(params, design.shared_by_seeds)[:6]}"


class FoldSearch:
    def __init__(
        self, design: ResolvedStudy, fold: Fold, scheduler: Scheduler, on_run: Callable[[Run], None]
    ) -> None:
        self._design, self._fold, self._scheduler, self._on_run = design, fold, scheduler, on_run
        self._predictions = lru_cache(1)(lambda key: open_artifact(design.store, key).predictions())

    def run(self) -> Routine[FoldResult]:
        design, fold, tasks = self._design, self._fold, self._scheduler.tasks
        params, val, budget = design.given(fold), {}, Budget()
        for step in design.rounds:
            trials = yield from self._round(step, params)
            best, spent = (
                winner(trials, objective_of(design, step)),
                Trials.count(run.state for run in trials),
            )
            params, val = {**params, **best.params}, best.metrics
            budget = budget.with_round(step.name, spent, is_threshold=step.is_threshold)

        series = final_series(design, params)
        stored = {run.number: run for run in design.folder.runs(fold.name, series) if run.state == "complete"}
        seeds = [
            tasks.start(self._final(series, params, seed, stored.get(seed)))
            for seed in range(design.study.seeds)
        ]
        finals = []
        for seed in seeds:
            finals.append((yield from seed.wait()))
        # A mean over only the seeds that survived would flatter the method.
        if failed := [run for run in finals if run.state != "complete"]:
            raise SweepFailed(f"Seed {failed[0].number} of fold {fold.name} failed:\n{failed[0].error}")
        test = mean_metrics([run.metrics for run in finals])
        models = [design.store.describe(str(run.model)) for run in finals]
        return FoldResult(
            params={**design.study.fixed, **params},
            val=val,
            test=test,
            interval={name: interval([run.metrics[name] for run in finals]) for name in test},
            seeds=[run.metrics for run in finals],
            selection=fold.selection,
            validation_domain=fold.validation_domain,
            series=series,
            model=models[0],
            models=models,
            budget=budget.with_seeds(len(finals), design.shared_by_seeds),
        )

    def _round(self, step: ResolvedRound, earlier: Params) -> Routine[list[Run]]:
        design, fold, series = self._design, self._fold, step.series(earlier)
        objective, stored = objective_of(design, step), stored_trials(design, fold, step, earlier)
        settings = design.settings(earlier)
        space, defaults = step.space, {path: settings[path] for path in step.space}
        first_trials = [defaults, *(defaults | start for start in step.starts)]
        if step.is_threshold and len(stored) < step.budget:
            space, exact = yield from self._threshold_space(step, earlier)
            first_trials.append(exact)
        proposer = Proposer(space, objective, derive_seed(design.study.seed, fold.name, step.name))
        proposed: list[Params] = []
        trials: list[Ticket[Run]] = []
        known: list[Run] = []
        medians = Medians(list(design.learners)[step.last], design.objective)

        def learn(count: int) -> Routine[None]:
            while len(known) < count:
                known.append((yield from trials[len(known)].wait()))
                medians.add(known[-1])
                enough = len(known) >= min(step.budget, max(step.window, FAILURES_BEFORE_STOPPING))
                if enough and all(run.state == "failed" for run in known):
                    raise SweepFailed(
                        f"Every trial of round {step.name} failed ({len(known)} tried). "
                        f"The first:\n{known[0].error}"
                    )

        for number in range(step.budget):
            yield from learn(known_results(number, step.window))
            params = (
                stored[number].params
                if number in stored
                else design.folder.proposal(fold.name, series, number)
            )
            if params is None:
                params = (
                    first_trials[number] if number < len(first_trials) else proposer.propose(proposed, known)
                )
                design.folder.save_proposal(fold.name, series, number, params)
            proposed.append(params)
            pruning = medians.pruning() if step.prune else None
            trial = self._trial(step, earlier, number, params, pruning, stored.get(number))
            trials.append(self._scheduler.tasks.start(trial))
        yield from learn(step.budget)
        return known

    def _threshold_space(
        self, step: ResolvedRound, earlier: Params
    ) -> Routine[tuple[dict[str, Distribution], Params]]:
        job = self._design.trial_job(self._fold, step, earlier)
        outcome = yield from self._scheduler.obtain(job)
        if outcome.state != "complete":
            raise SweepFailed(f"The winner of fold {self._fold.name} could not be scored:\n{outcome.error}")
        ((path, allowed),) = step.space.items()
        assert isinstance(allowed, Range)
        predictions = self._predictions(job.key)
        exact = self._best_threshold(predictions)
        if math.isinf(allowed.low):
            allowed = Range(
                min(float(predictions.confidence.min()), exact), float(predictions.confidence.max())
            )
        return {path: allowed}, {path: exact}

    def _best_threshold(self, predictions: Predictions) -> float:
        (allowed,), split = self._design.rounds[-1].space.values(), self._fold.search
        assert isinstance(allowed, Range)
        return best_threshold(predictions, split.eval_labels, split.n_seen, allowed.low, allowed.high)

    def _trial(
        self,
        step: ResolvedRound,
        earlier: Params,
        number: int,
        params: Params,
        pruning: PruningLevels | None,
        stored: Run | None,
    ) -> Routine[Run]:
        if stored:
            return self._announce(stored)
        design, chosen = self._design, {**earlier, **params}
        header = {"kind": "trial", "series": step.series(earlier), "round": step.name, "number": number}
        try:
            job = design.trial_job(self._fold, step, chosen)
        except UserError as error:  # values that are allowed alone may be refused together
            run = self._run(
                header,
                params,
                design.settings(earlier) | params,
                JobResult("failed", error=str(error), is_lasting=True),
            )
            return self._record(run)
        outcome = yield from self._scheduler.obtain(replace(job, pruning=pruning))
        if step.is_threshold:
            outcome = replace(outcome, curve=[], started=0.0, ended=0.0)
        run = self._run(header, params, design.settings(chosen), outcome, job)
        if outcome.state == "complete":
            # A poor threshold must not hide a good model, so each is ranked at its best one.
            at_best = design.rounds[-1].is_threshold and not step.is_threshold
            predictions = self._predictions(job.key)
            run.threshold = self._best_threshold(predictions) if at_best else self._threshold(chosen)
            run.metrics = self._metrics(predictions, self._fold.search, run.threshold)
        elif outcome.state == "pruned":
            run.metrics = {
                key[4:]: value for key, value in outcome.curve[-1].items() if key.startswith("val/")
            }
        return self._record(run)

    def _final(self, series: str, params: Params, seed: int, stored: Run | None) -> Routine[Run]:
        design = self._design
        job = design.final_job(self._fold, params, seed)
        damaged = stored.model if stored and not has_model(design.store, str(stored.model)) else None
        if damaged:
            forget_damaged_sources(design.store, job)
            self._scheduler.provide_backbone(job)
        outcome = yield from self._scheduler.obtain(job)
        if stored and not damaged and outcome.state == "complete" and stored.ended == outcome.ended:
            return self._announce(stored)
        header = {"kind": "final", "series": series, "round": "final", "number": seed}
        run = self._run(header, params, design.settings(params), outcome, job)
        if outcome.state == "complete":
            run.ended = open_artifact(design.store, job.key).info["ended"]
            run.threshold = self._threshold(params)
            run.metrics = self._metrics(self._predictions(job.key), self._fold.final, run.threshold)
            run.model = save_model(design, self._fold, job, run, in_place_of=damaged)
        return self._record(run)

    def _threshold(self, params: Params) -> float:
        threshold = self._design.threshold
        return params.get(threshold[0], threshold[1].value) if threshold else 0.0

    def _metrics(self, predictions: Predictions, split: Split, threshold: float) -> Metrics:
        metrics = evaluate(predictions, split.eval_labels, split.n_seen, threshold)
        if self._design.threshold and (neutral := self._design.threshold[1].plain) is not None:
            plain = evaluate(predictions, split.eval_labels, split.n_seen, neutral)
            metrics |= {f"{name}_plain": value for name, value in plain.items() if name != "ZSL"}
        return metrics

    def _run(
        self,
        header: dict[str, Any],
        params: Params,
        settings: Params,
        outcome: JobResult,
        job: TrainJob | None = None,
    ) -> Run:
        chain = job.chain if job else ()
        curves = {job.name: outcome.curve} if job and outcome.curve else {}
        # A trial's own stages are those that its round reruns; a final run owns them all.
        searched = {path.split(".")[0] for path in params}
        for resolved in chain[:-1]:
            own = header["kind"] == "final" or resolved.name in searched
            if own and (artifact := find_artifact(self._design.store, resolved.key)):
                curves[resolved.name] = artifact.info["curve"]
        return Run(
            **header,
            fold=self._fold.name,
            params=params,
            settings=settings,
            state="complete"
            if outcome.state == "complete"
            else "pruned"
            if outcome.state == "pruned"
            else "failed",
            curves=curves,
            artifacts={resolved.name: resolved.key for resolved in chain},
            error=outcome.error,
            is_lasting=outcome.is_lasting,
            started=outcome.started or time.time(),
            ended=outcome.ended or time.time(),
            provenance={**software(), "hardware": outcome.hardware},
        )

    def _record(self, run: Run) -> Run:
        self._design.folder.save_run(run)
        return self._announce(run)

    def _announce(self, run: Run) -> Run:
        self._on_run(run)
        return run
