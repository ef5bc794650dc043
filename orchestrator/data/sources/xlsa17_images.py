"""Matching xlsa17's rows, which name files on the authors' machines, to unpacked image archives."""

from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.data.dataset import Dataset
from orchestrator.data.images import ImageFiles
from orchestrator.data.roles import Role
from orchestrator.data.settings import read_settings

# Where images may lie, below the set's folder or one of the three above it. `prepare` uses the first.
IMAGE_FOLDERS = {
    "cub": ("CUB_200_2011/images", "CUB_200_2011/CUB_200_2011/images", "images"),
    "sun": ("SUN/images", "SUNAttributeDB_Images/images", "images"),
    "awa2": (
        "Animals_with_Attributes2/JPEGImages",
        "AwA2-data/Animals_with_Attributes2/JPEGImages",
        "JPEGImages",
    ),
}
VOC, YAHOO = "VOCdevkit/VOC2008/JPEGImages", "ayahoo_test_images"
APY_BOXES = {
    "attribute_data/apascal_train.txt": VOC,
    "attribute_data/apascal_test.txt": VOC,
    "attribute_data/ayahoo_test.txt": YAHOO,
}


def with_images(dataset: Dataset, path: Path, benchmark: str | None, files: list[str]) -> Dataset:
    """The data set with its images if they are there, and otherwise with where to put them."""
    parts = [
        [part for part in file.replace("\\", "/").split("/") if part not in ("", "..")] for file in files
    ]
    bases = [path, *path.parents[:3]]
    home = path.parents[2] if path.parts[-3:-1] == ("xlsa17", "data") else path
    if benchmark == "apy":
        return _with_apy_objects(dataset, bases, home, ["".join(each[-1:]) for each in parts])
    tails = [_tail(each, benchmark) for each in parts]
    dataset = replace(dataset, paths=tails)
    places = IMAGE_FOLDERS.get(benchmark or "", ("images",))
    # A few rows identify the folder. Checking every file is left to the images' fingerprint.
    probes = tails[:: max(len(tails) // 8, 1)]
    for root in (base / place for base in bases for place in places):
        if any((root / tail).is_file() for tail in probes):
            white_level = read_settings(path).white_level
            return replace(dataset, images=ImageFiles(root, tails, stated_white_level=white_level))
    reason = f"they are not there. Unpack them so that {home / places[0] / tails[0]} exists"
    return replace(dataset, no_images_because=reason + _or_prepare(benchmark))


def _or_prepare(benchmark: str | None) -> str:
    return f", or use the copy that `python -m orchestrator.prepare {benchmark}` makes" if benchmark else ""


def _tail(parts: list[str], benchmark: str | None) -> str:
    if benchmark != "sun":
        return "/".join(parts[-2:])
    # SUN files a class under its initial, some a level deeper: a/abbey/x.jpg, b/bakery/shop/x.jpg.
    return "/".join(parts[-4:] if len(parts) >= 4 and len(parts[-4]) == 1 else parts[-3:])


def _with_apy_objects(dataset: Dataset, bases: list[Path], home: Path, names: list[str]) -> Dataset:
    role = dataset.roles[dataset.labels]
    files = np.array(names)
    shared = np.intersect1d(files[~dataset.is_test], files[role == Role.TEST])
    notes = [
        *dataset.notes,
        f"aPY's samples are objects: in its split, {len(shared):,} photos hold both a training object "
        "and an unseen test object.",
    ]
    root = next((base for base in bases if all((base / p).exists() for p in (VOC, YAHOO, *APY_BOXES))), None)
    if root is None:
        reason = (
            f"they are not all there. Unpack VOC 2008, the Yahoo images and the boxes so that {home} holds "
            f"{VOC}, {YAHOO} and attribute_data"
        )
        return replace(
            dataset, paths=names, notes=tuple(notes), no_images_because=reason + _or_prepare("apy")
        )
    paths, boxes = _match_boxes(root, names, [dataset.classes[label] for label in dataset.labels])
    degenerate = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    if degenerate.any():
        notes.append(
            f"Boxes without an area are replaced by the whole image: {', '.join(files[degenerate])}."
        )
    boxes[:, :2] -= 1  # from 1-based inclusive pixels to 0-based edges
    boxes[degenerate] = np.nan
    return replace(dataset, paths=paths, notes=tuple(notes), images=ImageFiles(root, paths, boxes))


def _match_boxes(root: Path, names: list[str], classes: list[str]) -> tuple[list[str], NDArray[np.float64]]:
    """The n-th row of a file and class gets the n-th box of that file and class."""
    objects: dict[tuple[str, str], deque[tuple[str, list[float]]]] = defaultdict(deque)
    problems = []
    for listing, folder in APY_BOXES.items():
        text = (root / listing).read_text(encoding="utf-8-sig", errors="replace")
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            try:
                name, kind, xmin, ymin, xmax, ymax = line.split()[:6]
                objects[name, kind].append((f"{folder}/{name}", [float(x) for x in (xmin, ymin, xmax, ymax)]))
            except ValueError:
                problems.append(f"{listing}, line {number}: expected a file, a class and four coordinates")
    matched = []
    for name, kind in zip(names, classes, strict=True):
        if objects[name, kind]:
            matched.append(objects[name, kind].popleft())
        else:
            problems.append(f"attribute_data has no box for a {kind} in {name}")
    if problems:
        raise DataError(root, problems)
    return [path for path, _ in matched], np.array([box for _, box in matched])
