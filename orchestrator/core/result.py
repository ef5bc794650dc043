"""The answer of a sweep, and the way from it to the trials and predictions behind it."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, PrivateAttr

from orchestrator.core.budget import State
from orchestrator.core.errors import UserError, unknown
from orchestrator.core.metrics import Metrics
from orchestrator.core.records import FoldResult, Origin, Run, StudyFolder, Widths, round_names
from orchestrator.core.standing import RoundTrials, rounds_behind
from orchestrator.core.store import Store

if TYPE_CHECKING:
    import optuna
    import pandas as pd


class Result(BaseModel):
    """The answer of a sweep. Test scores are means over seeds, and here over folds too."""

    study: str
    test: Metrics
    interval: Widths  # half the width of each mean's 95% interval, over seeds and test samples
    seed_interval: Widths = {}  # the same over the seeds alone
    folds: dict[str, FoldResult]
    trials: dict[State, int]  # of every round and fold: the sum of the next two
    training_trials: dict[State, int] = {}
    threshold_trials: dict[State, int] = {}
    seeds: int
    method: str
    variant: str | None
    objective: str
    preset: str | None
    fixed: dict[str, Any]
    shared_by_seeds: list[str]
    data: dict[str, Any]
    notes: list[str]
    version: str  # the study's, in the workspace
    workspace: str
    tracking_uri: str
    origin: Origin
    model: str | None = None  # with --train-on-all, the folder of the model that has seen every sample

    # `workspace` has no credentials, so it may not be enough to open the store.
    _store: Store | None = PrivateAttr(default=None)

    def __eq__(self, other: object) -> bool:
        """By the fields alone, so that a result equals its copy from JSON."""
        return isinstance(other, Result) and dict(self) == dict(other)

    def stored_in(self, store: Store) -> "Result":
        """A copy that reads its trials and predictions from this store."""
        result = self.model_copy()
        result._store = store
        return result

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial behind this result, with its searched settings and validation scores."""
        from orchestrator.core.frames import trial_frame  # pandas is slow to import

        return trial_frame(
            [
                {**dict(run), "is_threshold": round_.is_threshold, "won": run.number == round_.winner.number}
                for fold in self.folds
                for round_ in self._rounds(fold).values()
                for run in round_.trials
            ]
        )

    def predictions(self, fold: str | None = None, seed: int = 0) -> "pd.DataFrame":
        """A row for each test sample of one fold, or of all, with the answers of one seed's model."""
        from orchestrator.core.frames import FoldAnswers, prediction_frame
        from orchestrator.core.sample_paths import load_paths

        folder, answers = self._folder(), []
        for name in self.folds if fold is None else [fold]:
            run = self._final_run(folder, name, seed)
            last_stage = list(run.artifacts.values())[-1]
            answers.append(
                FoldAnswers(name, folder.fold(name)["test_split"], last_stage, run.threshold or 0.0)
            )
        paths = load_paths(folder.store, self.data["fingerprint"])
        return prediction_frame(folder.store, answers, folder.read("study")["classes"], paths)

    def optuna_study(self, round: str | None = None, fold: str | None = None) -> "optuna.Study":
        """One round's trials in one fold, the first of each by default, for `optuna.visualization`."""
        from orchestrator.core.optuna_view import as_optuna_study

        rounds = self._rounds(next(iter(self.folds)) if fold is None else fold)
        if not rounds:
            raise UserError(f"{self.study} replays earlier settings, so it has no search.")
        if round is not None and round not in rounds:
            raise unknown("round", round, rounds)
        return as_optuna_study(self._folder().read("study"), rounds[round or next(iter(rounds))].trials)

    def _rounds(self, fold: str) -> dict[str, RoundTrials]:
        folder, budget = self._folder(), self._fold(fold).budget
        rounds = rounds_behind(folder, fold, self._fold(fold))
        found = sum(len(each.trials) for each in rounds.values())
        if len(rounds) < len(round_names(folder.read("study"))) or found < budget.training.total:
            raise self._not_stored(f"the trials of fold {fold}")
        return rounds

    def _folder(self) -> StudyFolder:
        folder = StudyFolder(self._store or Store(self.workspace), self.study, self.version)
        if folder.read("study") is None:
            raise UserError(f"The workspace {folder.store} has no version {self.version} of {self.study}.")
        return folder

    def _fold(self, name: str) -> FoldResult:
        if name not in self.folds:
            raise unknown("fold", str(name), self.folds)
        return self.folds[name]

    def _final_run(self, folder: StudyFolder, fold: str, seed: int) -> Run:
        result = self._fold(fold)
        if seed not in range(len(result.seeds)):
            raise UserError(f"Fold {fold} has no seed {seed!r}. Choose from 0 to {len(result.seeds) - 1}.")
        for run in folder.runs(fold, result.series):
            if run.number == seed and run.state == "complete":
                return run
        raise self._not_stored(f"seed {seed} of fold {fold}")

    def _not_stored(self, what: str) -> UserError:
        return UserError(
            f"Cannot find {what} in the workspace {self.workspace}. "
            "Run the same sweep again, which trains only what is missing, and use its result."
        )


def stored_result(folder: StudyFolder) -> Result | None:
    """The main results of a study's folds, as its latest finished sweep left them."""
    stored = folder.read("result")
    return stored and Result.model_validate(stored).stored_in(folder.store)
