"""One fold of a study: its rounds on validation data, then the winner's seeds on test data."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.core.artifacts import open_artifact
from orchestrator.core.budget import Budget, Trials
from orchestrator.core.errors import SweepFailed
from orchestrator.core.hashing import digest
from orchestrator.core.metrics import mean_metrics
from orchestrator.core.records import FoldResult, Run, winner
from orchestrator.core.study import Params
from orchestrator.core.tested import with_intervals
from orchestrator.runner.jobs import JobResult, TrainJob
from orchestrator.search.export import forget_damaged_sources, has_model, save_model
from orchestrator.search.sampling import grid_of
from orchestrator.search.scoring import Scoring
from orchestrator.search.trials import RoundSearch
from orchestrator.search.waiting import Waiting


def search_fold(scoring: Scoring, deadline: float, on_note: Callable[[str], None]) -> Waiting[FoldResult]:
    study, fold = scoring.study, scoring.fold
    params, val, budget = study.given(fold), {}, Budget()
    for round_ in study.rounds:
        search = RoundSearch(scoring, round_, params, deadline)
        trials = yield from search.run()
        if search.timed_out:
            on_note(
                f"The timeout ended round {round_.name} of fold {fold.name} after {len(trials)} of its "
                f"{round_.budget} trials. The same command continues it."
            )
        if round_.sampler == "grid" and round_.budget < (cells := len(grid_of(round_.space))):
            on_note(
                f"Round {round_.name} of fold {fold.name} has only the first {round_.budget} "
                f"of its grid's {cells} cells."
            )
        best, spent = winner(trials, round_.objective), Trials.count(run.state for run in trials)
        params, val = {**params, **best.params}, best.metrics
        budget = budget.with_round(round_.name, spent, is_threshold=round_.is_threshold)

    finals = yield from _test_seeds(scoring, params)
    # A mean over only the seeds that survived would flatter the method.
    if failed := [run for run in finals if run.state != "complete"]:
        raise SweepFailed(f"Seed {failed[0].number} of fold {fold.name} failed:\n{failed[0].error}")
    models = [study.store.describe(str(run.model)) for run in finals]
    result = FoldResult(
        params={**study.study.fixed, **params},
        val=val,
        test=mean_metrics([run.metrics for run in finals]),
        interval={},
        seeds=[run.metrics for run in finals],
        selection=fold.selection,
        validation_domain=fold.validation_domain,
        series=finals[0].series,
        model=models[0],
        models=models,
        budget=budget.with_seeds(len(finals), study.shared_by_seeds),
    )
    return with_intervals(study.folder, fold.name, result)


def _test_seeds(scoring: Scoring, params: Params) -> Waiting[list[Run]]:
    study, fold, scheduler = scoring.study, scoring.fold, scoring.scheduler
    series = f"final-{digest(params, study.shared_by_seeds)[:6]}"
    stored = {run.number: run for run in study.folder.runs(fold.name, series) if run.state == "complete"}
    damaged: dict[int, str] = {}  # the folders of models that are to be mended, by seed
    runs, pending = [], {}
    for seed in range(study.study.seeds):
        title = f"{study.title} {fold.name} seed {seed}"
        pending[seed] = job = replace(study.final_job(fold, params, seed), title=title, params=params)
        runs.append(scoring.begin(series, "final", seed, params, study.settings(params)))
        scoring.follow(runs[seed], job, job.chain)
        if seed in stored and not has_model(study.store, model := str(stored[seed].model)):
            damaged[seed] = model
            forget_damaged_sources(study.store, job)
            scheduler.restore_backbone(job)
    while True:
        for seed, job in list(pending.items()):
            if (result := scheduler.result(job)) is None:
                continue
            del pending[seed]
            if seed in stored and seed not in damaged and stored[seed].ended == result.ended:
                runs[seed].state = "complete"  # so that it follows its stages no longer
                runs[seed] = stored[seed]
                scoring.announce(stored[seed])
            else:
                _score_seed(scoring, runs[seed], job, result, damaged.get(seed))
        if not pending:
            return runs
        yield


def _score_seed(scoring: Scoring, run: Run, job: TrainJob, result: JobResult, damaged: str | None) -> None:
    study, fold = scoring.study, scoring.fold
    scoring.end(run, result, job)
    if result.state == "complete":
        run.ended = open_artifact(study.store, job.key).info["ended"]
        run.threshold = scoring.threshold_in(run.params)
        run.metrics = scoring.metrics(scoring.predictions(job.key), fold.final, run.threshold)
        run.model = save_model(study, fold.final, job, run, in_place_of=damaged)
    scoring.record(run)
