"""Stored trials and predictions as pandas frames. `Result` finds the records, and this lays them out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from safetensors.numpy import load_file

from orchestrator.core.artifacts import SPLIT, Artifact, find_artifact
from orchestrator.core.store import StorageError, Store

LEADING_COLUMNS = ["fold", "round", "number", "state", "is_threshold", "won"]


def trial_frame(trials: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A row a trial. Each has the fields of a `Run`, with `is_threshold` and `won`."""
    rows = [
        {
            **{column: trial[column] for column in LEADING_COLUMNS},
            **trial["params"],
            **{f"val/{name}": score for name, score in trial["metrics"].items()},
            "seconds": trial["ended"] - trial["started"],
            "error": trial["error"],
        }
        for trial in trials
    ]
    settings = dict.fromkeys(path for trial in trials for path in trial["params"])
    scores = dict.fromkeys(f"val/{name}" for trial in trials for name in trial["metrics"])
    return pd.DataFrame(rows, columns=[*LEADING_COLUMNS, *settings, *scores, "seconds", "error"])


@dataclass(frozen=True)
class FoldAnswers:
    """Where one seed's answers on a fold's test data are stored."""

    fold: str
    split_key: str
    predictions_key: str
    threshold: float  # the validated one


def prediction_frame(
    store: Store, folds: Iterable[FoldAnswers], classes: Sequence[str], paths: pa.ChunkedArray | None
) -> pd.DataFrame:
    """A row a test sample. `classes` and `paths` are those of the whole data set."""
    return pa.concat_tables(_fold_table(store, fold, classes, paths) for fold in folds).to_pandas()


def _fold_table(
    store: Store, answers: FoldAnswers, classes: Sequence[str], paths: pa.ChunkedArray | None
) -> pa.Table:
    split = load_file(_artifact(store, answers.split_key).path(SPLIT))
    predictions = _artifact(store, answers.predictions_key).predictions()
    rows, labels = split["eval_rows"], split["eval_labels"]
    names = pa.array(classes).take(split["classes"])  # by label
    table = pa.table(
        {
            "row": rows,
            "fold": pa.repeat(answers.fold, len(rows)),
            "true_class": names.take(labels),
            "is_seen": labels < len(split["seen_vectors"]),
            "answer": names.take(predictions.answers(answers.threshold)),
            "unseen_answer": names.take(predictions.unseen),
            "confidence": predictions.confidence,
        }
    )
    return table if paths is None else table.add_column(0, "path", paths.take(rows))


def _artifact(store: Store, key: str) -> Artifact:
    """Nothing is repaired here, since a sweep may be using the workspace."""
    artifact = find_artifact(store, key, repair=False)
    if artifact is None:
        raise StorageError(f"{key} in the workspace {store} is missing or damaged. Run the sweep again.")
    return artifact
