"""One round of one fold: asking for trials, and recording them as their jobs end."""

import time
from dataclasses import replace

from orchestrator.core.errors import SweepFailed, UserError
from orchestrator.core.hashing import derive_seed
from orchestrator.core.records import Run
from orchestrator.core.space import ANY_VALUE, uniform
from orchestrator.core.study import Params
from orchestrator.data.folds import Fold
from orchestrator.runner.jobs import JobResult, TrainJob
from orchestrator.search.pruning import Pruner
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.rounds import ResolvedRound
from orchestrator.search.sampling import Sampler, known_results
from orchestrator.search.scoring import Scoring
from orchestrator.search.waiting import Waiting

FAILURES_BEFORE_STOPPING = 3  # at least; a round stops once its whole first window has failed


def stored_trials(study: ResolvedStudy, fold: Fold, round_: ResolvedRound, earlier: Params) -> dict[int, Run]:
    """The finished trials within the budget, but for failures that may not happen again.

    If every trial failed, the cause was not their settings, so they all run again.
    """
    runs = study.folder.runs(fold.name, study.series(fold, round_, earlier))
    runs = [run for run in runs if run.number < round_.budget]
    if not any(run.state == "complete" for run in runs):
        return {}
    return {run.number: run for run in runs if run.state != "failed" or run.is_lasting}


class RoundSearch:
    """`earlier` holds the settings that the rounds before it chose. `deadline` is on the monotonic clock."""

    def __init__(self, scoring: Scoring, round_: ResolvedRound, earlier: Params, deadline: float) -> None:
        self._scoring, self._round, self._earlier, self._deadline = scoring, round_, earlier, deadline
        self._study, self._fold, self._scheduler = scoring.study, scoring.fold, scoring.scheduler
        self._series = self._study.series(self._fold, round_, earlier)
        self._ended = stored_trials(self._study, self._fold, round_, earlier)
        self._pending: dict[int, tuple[Run, TrainJob]] = {}
        self._known: list[Run] = []  # the trials that the sampler and the pruner may use, from the first
        self._pruner = Pruner(round_.pruner, list(self._study.learners)[round_.last], round_.objective)
        self.timed_out = False

    def run(self) -> Waiting[list[Run]]:
        """The round's trials, in order."""
        for run in self._ended.values():
            self._scoring.announce(run)
        round_, folder, proposed = self._round, self._study.folder, []
        sampler = None
        for number in range(round_.budget):
            yield from self._wait_for(known_results(number, round_.window))
            if number in self._ended:
                proposed.append(self._ended[number].params)
                continue
            params = folder.proposal(self._fold.name, self._series, number)
            if params is None:
                sampler = sampler or (yield from self._sampler())
                if (params := sampler.propose(proposed, self._known)) is None:
                    break
            if self._is_out_of_time():
                self.timed_out = True
                break
            folder.save_proposal(self._fold.name, self._series, number, params)
            proposed.append(params)
            self._start(number, params)
        yield from self._wait_for(len(proposed))
        while self._pending:  # those that were running when time ran out
            if not self._collect():
                yield
        trials = [run for _, run in sorted(self._ended.items())]
        self._require_a_success(trials)
        return trials

    def _sampler(self) -> Waiting[Sampler]:
        round_, study = self._round, self._study
        space, first = round_.space, round_.first_trials(study.settings(self._earlier))
        if round_.is_threshold:
            job = study.trial_job(self._fold, round_, self._earlier)
            while (result := self._scheduler.result(job)) is None:
                yield
            if result.state != "complete":
                raise SweepFailed(
                    f"The winner of fold {self._fold.name} could not be scored:\n{result.error}"
                )
            ((path, allowed),), predictions = space.items(), self._scoring.predictions(job.key)
            exact, scores = self._scoring.best_threshold(predictions), predictions.confidence
            if allowed == ANY_VALUE:
                space = {path: uniform(min(float(scores.min()), exact), float(scores.max()))}
            first.append({path: exact})
        seed = derive_seed(study.study.seed, self._fold.name, round_.name)
        return Sampler(
            round_.sampler, space, first, objective=round_.objective, window=round_.window, seed=seed
        )

    def _is_out_of_time(self) -> bool:
        """A round always goes on until it has a winner. That of a threshold takes no time to speak of."""
        is_late = time.monotonic() > self._deadline and not self._round.is_threshold
        return is_late and any(run.state == "complete" for run in self._ended.values())

    def _wait_for(self, count: int) -> Waiting[None]:
        """Until the first `count` trials are known, or one of them has been withdrawn for lack of time."""
        while len(self._known) < count:
            if run := self._ended.get(len(self._known)):
                self._known.append(run)
                self._pruner.add(run)
                # A grid's first cells share a value, which may be the only one that fails.
                is_grid = self._round.sampler == "grid"
                if len(self._known) == max(self._round.window, FAILURES_BEFORE_STOPPING) and not is_grid:
                    self._require_a_success(self._known)
            elif len(self._known) not in self._pending:
                return
            elif not self._collect():
                yield

    def _require_a_success(self, trials: list[Run]) -> None:
        if all(run.state == "failed" for run in trials):
            raise SweepFailed(
                f"Every trial of round {self._round.name} failed ({len(trials)} tried). "
                f"The first:\n{trials[0].error}"
            )

    def _start(self, number: int, params: Params) -> None:
        study, round_, chosen = self._study, self._round, {**self._earlier, **params}
        settings = study.settings(self._earlier) | params
        run = self._scoring.begin(self._series, round_.name, number, params, settings)
        try:
            job = study.trial_job(self._fold, round_, chosen)
        except UserError as error:  # values that are allowed alone may be refused together
            self._end(run, None, JobResult("failed", error=str(error), is_lasting=True))
            return
        run.settings = study.settings(chosen)
        title = f"{study.title} {self._fold.name} {round_.name} {number}"
        job = replace(job, pruning=self._pruner.levels(), title=title, params=params)
        self._pending[number] = run, job
        self._scoring.follow(run, job, job.chain[round_.first :])

    def _collect(self) -> bool:
        """Record the trials whose jobs have ended, and queue the others' jobs. Returns whether any went."""
        before = len(self._pending)
        for number, (run, job) in list(self._pending.items()):
            if result := self._scheduler.result(job):
                del self._pending[number]
                self._end(run, job, result)
        if self._is_out_of_time():
            for number, (run, job) in list(self._pending.items()):
                if not run.started:
                    del self._pending[number]
                    self.timed_out = True
                    for each in job.chain[self._round.first :]:
                        self._scheduler.withdraw(each.key)
        return len(self._pending) < before

    def _end(self, run: Run, job: TrainJob | None, result: JobResult) -> None:
        scoring, round_ = self._scoring, self._round
        if round_.is_threshold:
            result = replace(result, curve=[], started=0.0, ended=0.0)
        scoring.end(run, result, job)
        if job and result.state == "complete":
            predictions = scoring.predictions(job.key)
            # A poor threshold must not hide a good model, so each is ranked at its best one.
            if self._study.rounds[-1].is_threshold and not round_.is_threshold:
                run.threshold = scoring.best_threshold(predictions)
            else:
                run.threshold = scoring.threshold_in({**self._earlier, **run.params})
            run.metrics = scoring.metrics(predictions, self._fold.search, run.threshold)
        elif result.state == "pruned":
            last = result.curve[-1]
            run.metrics = {key.removeprefix("val/"): last[key] for key in last if key.startswith("val/")}
            run.threshold = run.metrics.pop("threshold", None)
        self._ended[run.number] = run
        scoring.record(run)
