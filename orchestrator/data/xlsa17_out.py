"""A fold and its features as res101.mat and att_splits.mat, which most published zero-shot code reads."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import savemat

from orchestrator.core.errors import UserError
from orchestrator.core.store import writing
from orchestrator.data.dataset import Dataset
from orchestrator.data.folds import Fold
from orchestrator.data.roles import Role

FEATURES_FILE, SPLITS_FILE, VALIDATION_FILE = "res101.mat", "att_splits.mat", "valclasses1.txt"
MAX_BYTES = 2**31  # of one array in the MATLAB format that scipy.io.loadmat reads


def check_room(folder: Path, n_rows: int, width: int) -> None:
    if taken := [name for name in (FEATURES_FILE, SPLITS_FILE, VALIDATION_FILE) if (folder / name).exists()]:
        raise UserError(f"{folder} already has {taken[0]}, and no file is overwritten. Name a new folder.")
    if 4 * n_rows * width >= MAX_BYTES:
        raise UserError(f"{n_rows:,} rows of {width:,} features exceed the 2 GB that res101.mat can hold.")


def write_fold(dataset: Dataset, fold: Fold, features: NDArray[np.float32], folder: Path) -> list[Path]:
    """`features` has a row for each of the data set's samples. Only the fold's own are written.

    As in the published files, a sample is a column and everything counts from 1. train_loc and val_loc divide
    trainval_loc by the classes' roles.
    """
    split = fold.final
    rows = np.union1d(split.train_rows, split.eval_rows)
    # A class with no sample in the fold is left out, since that code takes its classes from the labels.
    classes, labels = np.unique(dataset.labels[rows], return_inverse=True)
    roles, trains = dataset.roles[dataset.labels[rows]], np.isin(rows, split.train_rows)
    parts = {
        "trainval_loc": trains,
        "train_loc": trains & (roles == Role.TRAIN),
        "val_loc": trains & (roles == Role.VAL),
        "test_seen_loc": ~trains & (roles != Role.TEST),
        "test_unseen_loc": roles == Role.TEST,
    }
    names, vectors = (
        [dataset.classes[each] for each in classes],
        dataset.vectors[classes].T.astype(np.float64),
    )
    samples = {"features": features[rows].T, "labels": labels[:, None] + 1}
    if dataset.paths is not None:
        samples["image_files"] = _cells([dataset.paths[row] for row in rows])
    splits = {name: np.flatnonzero(chosen)[:, None] + 1 for name, chosen in parts.items()}
    splits |= {"att": vectors, "original_att": vectors, "allclasses_names": _cells(names)}
    validation = [name for name, each in zip(names, classes, strict=True) if dataset.roles[each] == Role.VAL]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        savemat(folder / FEATURES_FILE, samples)
        savemat(folder / SPLITS_FILE, splits)
        (folder / VALIDATION_FILE).write_text("".join(f"{name}\n" for name in validation), encoding="utf-8")
    return [folder / name for name in (FEATURES_FILE, SPLITS_FILE, VALIDATION_FILE)]


def _cells(texts: list[str]) -> np.ndarray:
    """A column of MATLAB's cells."""
    return np.array(texts, dtype=object)[:, None]
