"""The layout of Xian et al. (2018): res101.mat and att_splits.mat, for CUB, SUN, AWA2, aPY and others."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import derive_seed, digest
from orchestrator.data.dataset import Dataset
from orchestrator.data.own.glance import DATA_SUFFIXES
from orchestrator.data.own.unread import note_on_unread
from orchestrator.data.roles import Role
from orchestrator.data.settings import read_settings
from orchestrator.data.sources import published
from orchestrator.data.sources.matlab import MatFile
from orchestrator.data.sources.vectors import unit_rows
from orchestrator.data.sources.xlsa17_features import RESNET_WIDTH, describe_features
from orchestrator.data.sources.xlsa17_images import with_images
from orchestrator.data.walking import files_near_top

FOLDERS = {"cub": "CUB", "sun": "SUN", "awa2": "AWA2", "apy": "APY"}
LISTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")
OWN_FILES = re.compile(r"res101\.mat|att_splits\.mat|(all|train|val|trainval|test)classes\d?\.txt")


def recognises(path: Path) -> bool:
    return (path / "att_splits.mat").is_file() or (path / "res101.mat").is_file()


def sets_below(path: Path) -> dict[str, Path]:
    """The benchmarks in an unpacked xlsa17.zip, which `path` may hold, be, or be the `data` folder of."""
    return {
        benchmark: tree / folder
        for tree in (path / "xlsa17" / "data", path / "data", path)
        for benchmark, folder in FOLDERS.items()
        if recognises(tree / folder)
    }


def read(path: Path) -> Dataset:
    splits = MatFile(path / "att_splits.mat", ["att", *LISTS[1:]])
    samples = MatFile(path / "res101.mat", ["labels"])
    attributes = _attributes(splits, samples)
    if "allclasses_names" in splits.shapes:
        classes = splits.strings("allclasses_names", len(attributes))
    else:
        classes = [f"class {number}" for number in range(1, len(attributes) + 1)]
    benchmark = published.BY_CLASS_NAMES.get(digest(classes))
    labels = samples.indices("labels", len(classes))
    test_seen, test_unseen = (splits.indices(name, len(labels)) for name in LISTS[1:])
    trainval = _training_rows(splits, len(labels), test_seen)
    _check_lists(splits.path, classes, labels, trainval, test_seen, test_unseen)

    seen = np.unique(labels[trainval])
    validation, notes = _validation_classes(splits, benchmark, classes, labels, seen)
    roles = np.full(len(classes), Role.TRAIN, dtype=np.int64)
    roles[validation] = Role.VAL
    roles[labels[test_unseen]] = Role.TEST

    rows = np.sort(np.concatenate([trainval, test_seen, test_unseen]))
    if len(rows) < len(labels):
        notes.append(f"{len(labels) - len(rows):,} rows of res101.mat are in no split and are left out.")
    dataset = Dataset(
        name=path.name,
        layout="xlsa17",
        classes=tuple(classes),
        vectors=unit_rows(attributes, classes, splits.path),
        roles=roles,
        labels=labels[rows],
        is_test=~np.isin(rows, trainval),
        domain_ids=np.zeros(len(rows), dtype=np.int64),
    )
    if benchmark == "awa2" and len(labels) == published.AWA1_ROWS:
        notes += _notes_on_awa1(dataset)
        benchmark = None
    unread = files_near_top(path, read_settings(path), DATA_SUFFIXES)
    notes += note_on_unread([file for file in unread if not OWN_FILES.fullmatch(file)])
    departures = published.differences(dataset, benchmark) if benchmark else []
    notes += [f"Not the published split: it has {departure}." for departure in departures]
    complete = benchmark is not None and not departures

    features = (
        describe_features(samples, rows, len(labels), complete) if "features" in samples.shapes else None
    )
    dataset = replace(dataset, features=features, notes=tuple(notes))
    if "image_files" in samples.shapes:
        files = samples.strings("image_files", len(labels))
        dataset = with_images(dataset, path, benchmark, [files[row] for row in rows])
    else:
        dataset = replace(dataset, no_images_because="res101.mat has no image_files to match them by")
    if features is None and dataset.images is None:
        raise samples.error(f"it has no features, and no images can be used: {dataset.no_images_because}")

    official_features = features is not None and features.official
    other_features = features is not None and features.width != RESNET_WIDTH
    if benchmark and complete and (official_features or (dataset.images is not None and not other_features)):
        return replace(dataset, name=benchmark)
    return dataset


def _attributes(splits: MatFile, samples: MatFile) -> np.ndarray:
    """A row a class. The published files have a column a class, and files made at home have either."""
    att = splits.matrix("att")
    if "allclasses_names" in splits.shapes:
        count = math.prod(splits.shapes["allclasses_names"])
    else:
        count = samples.matrix("labels").max(initial=0)
    if att.shape[0] == att.shape[1]:
        # Only vectors of unit length can show which way a square matrix lies.
        by_column, by_row = (np.allclose(np.linalg.norm(att, axis=axis), 1, atol=1e-3) for axis in (0, 1))
        return att if by_row and not by_column else att.T
    return att if att.shape[0] == count else att.T


def _training_rows(splits: MatFile, count: int, test_seen: NDArray[np.int64]) -> NDArray[np.int64]:
    if "trainval_loc" in splits.shapes:
        return splits.indices("trainval_loc", count)
    if "train_loc" not in splits.shapes:
        raise splits.error("it lacks trainval_loc, or train_loc and val_loc in its place")
    parts = [splits.indices(name, count) for name in ("train_loc", "val_loc") if name in splits.shapes]
    return np.setdiff1d(np.concatenate(parts), test_seen)  # the 2018 release has those in both parts


def _notes_on_awa1(dataset: Dataset) -> list[str]:
    notes = ["This is AWA1, which has AWA2's classes and other images."]
    if dataset.name.lower() == "awa2":
        notes.append("Despite its folder's name, it is not the published AWA2.")
    return notes + [
        f"Not the published split: it has {each}." for each in published.differences(dataset, "awa1")
    ]


def _check_lists(
    file: Path,
    classes: list[str],
    labels: NDArray[np.int64],
    trainval: NDArray[np.int64],
    test_seen: NDArray[np.int64],
    test_unseen: NDArray[np.int64],
) -> None:
    listed = np.bincount(np.concatenate([trainval, test_seen, test_unseen]), minlength=len(labels))
    problems = [
        f"row {row + 1} is listed more than once in {', '.join(LISTS)}" for row in np.flatnonzero(listed > 1)
    ]
    problems += [
        f"the unseen class {classes[label]!r} also has rows in trainval_loc or test_seen_loc"
        for label in np.intersect1d(labels[test_unseen], labels[np.concatenate([trainval, test_seen])])
    ]
    problems += [
        f"class {classes[label]!r} has no rows in trainval_loc or test_unseen_loc"
        for label in np.setdiff1d(np.arange(len(classes)), labels[np.concatenate([trainval, test_unseen])])
    ]
    if problems:
        raise DataError(file, problems)


def _validation_classes(
    splits: MatFile,
    benchmark: str | None,
    classes: list[str],
    labels: NDArray[np.int64],
    seen: NDArray[np.int64],
) -> tuple[NDArray[np.int64], list[str]]:
    """Only classes are ever taken from val_loc: its rows include test images in the 2018 release."""
    listing = splits.path.with_name("valclasses1.txt")
    if listing.is_file():
        lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
        label_of = {classes[label]: label for label in seen}
        if strangers := [name for name in names if name not in label_of]:
            raise DataError(listing, [f"{name!r} is not one of the seen classes" for name in strangers])
        if not names:
            raise DataError(listing, ["it names no class"])
        return np.array([label_of[name] for name in names]), []
    if benchmark:
        return np.intersect1d(np.array(published.VALIDATION_LABELS[benchmark]) - 1, seen), []
    if "val_loc" in splits.shapes:
        named = np.intersect1d(labels[splits.indices("val_loc", len(labels))], seen)
        if 0 < len(named) < len(seen):
            return named, ["There is no valclasses1.txt, so the validation classes are those of val_loc."]
    random = np.random.default_rng(derive_seed("validation classes"))
    drawn = np.sort(random.permutation(seen)[: max(len(seen) // 4, min(2, len(seen) - 1))])
    listed = ", ".join(classes[label] for label in drawn)
    return drawn, [f"No validation classes are given, so these were drawn with a fixed seed: {listed}."]
