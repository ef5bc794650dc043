"""One study's records as MLflow runs. Writing a record again changes nothing, so any write can be retried."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from filelock import FileLock

from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Run, StudyFolder
from orchestrator.core.standing import rounds_behind, standing_results
from orchestrator.tracking.address import DATABASE, artifact_location, sqlite_uri
from orchestrator.tracking.attachments import attach
from orchestrator.tracking.contents import (
    PARENT,
    STATUS,
    RunContents,
    fold_contents,
    mean_contents,
    milliseconds,
    read_header,
    run_contents,
)
from orchestrator.tracking.database import ready_database
from orchestrator.tracking.library import MlflowClient, ViewType
from orchestrator.tracking.logged_run import LoggedRun
from orchestrator.tracking.ownership import OWNER, own_runs, workspace_id

TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}  # or the UI guesses
DESCRIPTION = "mlflow.note.content"  # what a user has typed about a run in the UI
WINNER_MARK = "★ "


class Mirror:
    def __init__(self, folder: StudyFolder, uri: str, warn: Callable[[str], None]) -> None:
        self._folder, self._header = folder, read_header(folder)
        home = folder.store.local_folder
        is_own_database = uri == sqlite_uri(home / DATABASE)
        # Processes that open a new database together crash in its migration.
        with FileLock(home / ".mlflow.lock"):
            if is_own_database:
                ready_database(home / DATABASE, warn)
            self._owner = None if is_own_database else workspace_id(folder.store)
            self._client = MlflowClient(uri)
            self._experiment = self._open_experiment(artifact_location(uri))
        self._runs: dict[str, LoggedRun] = {}  # by record
        for found in own_runs(self._client, folder, self._owner, list(self._search())):
            run = LoggedRun(self._client, found)
            if "record" in run.tags:
                self._runs[run.tags["record"]] = run
            elif not run.is_deleted:  # a kill came while it was being replaced
                run.retire()

    def _open_experiment(self, artifacts: str | None) -> str:
        name = self._folder.name
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            return self._client.create_experiment(name, artifacts, TRAINING_EXPERIMENT)
        if experiment.lifecycle_stage == "deleted":  # its name cannot be used again
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _search(self) -> Iterator[Any]:
        """This version's runs. Deleted ones count too: a user who deletes a run does not want it back."""
        query, token = f"tags.`study.version` = '{self._folder.version}'", None
        while True:
            page = self._client.search_runs([self._experiment], query, ViewType.ALL, 1000, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def log(self, runs: Iterable[Run]) -> None:
        """Trials and final seeds, running or ended."""
        for run in runs:
            self._log(run)

    def _log(self, run: Run) -> None:
        is_running, ended = run.state == "running", milliseconds(run.ended)
        known, has_run_again = self._runs.get(run.path), False
        if known and known.has_ended:
            if is_running and known.status != "FAILED":
                return  # it may turn out to be cached, and then there is nothing to change
            has_run_again = is_running or known.ended != ended
        contents = run_contents(self._header, run, self._fold_run(run.fold).id)
        logged = self._run_for(contents, replace=has_run_again)
        if not logged.is_deleted:
            logged.update(contents, None if is_running else ended)
            logged.set_status(STATUS[run.state], ended)  # last, since it marks the run as whole

    def start_fold(self, fold: str) -> None:
        if not (parent := self._fold_run(fold)).is_deleted:
            parent.set_status("RUNNING")

    def log_without_result(self, fold: str) -> None:
        self._summarise(fold_contents(self._header, fold))

    def log_result(self, fold: str, result: FoldResult, *, is_finished: bool = True) -> None:
        """Put the result on the fold's run, mark the runs that led to it, and update the mean over folds.

        A fold that is not finished has the result of an earlier sweep, and keeps its status.
        """
        parent = self._summarise(fold_contents(self._header, fold, result))
        if not parent.is_deleted:
            children = [run for run in self._shown() if run.tags.get("fold") == fold and run is not parent]
            winners = {each.winner.path for each in rounds_behind(self._folder, fold, result).values()}
            for child in children:
                _mark(child, parent, winners, result.series)
            if is_finished:
                parent.set_status("FINISHED", _last_end(parent, children))
            finals = [run for run in children if run.tags["series"] == result.series]
            attach(self._client, self._folder, fold, result, [parent, *finals])
        self._log_mean()

    def close_open_runs(self, fold_status: str = "KILLED") -> None:
        """End the runs that no sweep is working on any more. A trial continues its run when it resumes."""
        for run in self._shown():
            if run.status != "RUNNING":
                continue
            if run.tags["kind"] in ("trial", "final"):
                run.set_tags({"state": "interrupted"})
                run.set_status("KILLED")
            else:
                run.set_status(fold_status)

    def _shown(self) -> list[LoggedRun]:
        return [run for run in self._runs.values() if not run.is_deleted]

    def _fold_run(self, fold: str) -> LoggedRun:
        return self._runs.get(f"fold:{fold}") or self._summarise(fold_contents(self._header, fold))

    def _log_mean(self) -> None:
        folds = self._header["folds"]
        results = {fold: found[0] for fold in folds if (found := standing_results(self._folder, fold))}
        if len(results) < 2:
            return
        mean = self._summarise(mean_contents(self._header, results))
        if not mean.is_deleted:
            mean.set_status("FINISHED", _last_end(mean, self._shown()))

    def _summarise(self, contents: RunContents) -> LoggedRun:
        """Write the run of a fold or of the mean, with its data set."""
        run, header = self._run_for(contents), self._header
        if not run.is_deleted:
            run.update(contents)
            run.set_dataset(header["tags"]["dataset"], header["tags"]["data.fingerprint"], header["layout"])
        return run

    def _run_for(self, contents: RunContents, *, replace: bool = False) -> LoggedRun:
        """The run that can take `contents`: the one that has its record, or a new one in its place."""
        known = self._runs.get(contents.record)
        if known and (known.is_deleted or not (replace or known.contradicts(contents))):
            return known
        tags = {**software(), **contents.tags, "record": contents.record}
        if self._owner and PARENT not in tags:
            tags[OWNER] = self._owner
        if known:
            known.retire()
            if DESCRIPTION in known.tags:
                tags[DESCRIPTION] = known.tags[DESCRIPTION]
        created = self._client.create_run(self._experiment, contents.started, tags, contents.name)
        self._runs[contents.record] = LoggedRun(self._client, created)
        return self._runs[contents.record]


def _mark(child: LoggedRun, parent: LoggedRun, winners: set[str], final_series: str) -> None:
    """Show a trial's or a seed's part in the fold's result, which a larger budget may have changed."""
    tags, has_won = {PARENT: parent.id}, child.tags["record"] in winners
    if child.tags["kind"] == "final":
        tags["superseded"] = "false" if child.tags["series"] == final_series else "true"
    elif has_won != (child.tags.get("winner") == "true"):
        name = child.name.removeprefix(WINNER_MARK)
        child.rename(WINNER_MARK + name if has_won else name)
        tags["winner"] = "true" if has_won else "false"
    child.set_tags(tags)


def _last_end(summary: LoggedRun, runs: Iterable[LoggedRun]) -> int:
    """When the work that a summary shows ended, which does not depend on when it is logged."""
    return max([summary.started, *(run.ended for run in runs if run.ended)])
