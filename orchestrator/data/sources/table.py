"""A user's own data, listed in `samples.csv` and described in `classes.csv`."""

import difflib
import os
import posixpath
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.data.dataset import Dataset
from orchestrator.data.own.assemble import assemble
from orchestrator.data.own.cells import MISSING, UNKNOWN, choices, numbers
from orchestrator.data.own.classes import ClassTable, inspect_classes, read_classes, unit_rows
from orchestrator.data.own.features import scan_features
from orchestrator.data.own.names import embed_names
from orchestrator.data.own.samples import Samples
from orchestrator.data.own.sheet import CLASS, Sheet, column_key, find_table, read_sheet, tables_named, tidy

__all__ = ["ClassTable", "embed_names", "read", "read_classes", "recognises", "unit_rows"]

BOX = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = ("path", CLASS, "domain", "split", *BOX)
SPLITS = {"train": 0, "test": 1}
FEATURES = "features.npy"


def recognises(path: Path) -> bool:
    """The folder that holds the samples table, or that table itself."""
    if path.is_file():
        return path in tables_named(path.parent, "samples")
    return path.is_dir() and bool(tables_named(path, "samples"))


def read(path: Path) -> Dataset:
    root = (path.parent if path.is_file() else path).resolve()
    listing = root / path.name if path.is_file() else find_table(root, "samples")
    if listing is None:
        raise DataError(root, ["it has no samples.csv or samples.parquet"])
    try:
        sheet = read_sheet(listing)
    except DataError as error:
        raise DataError(root, error.problems + _problems_of_classes(root)) from error
    return assemble(_samples(root, sheet))


def _problems_of_classes(root: Path) -> list[str]:
    try:
        path = find_table(root, "classes")
        return inspect_classes(path)[1] if path else []
    except DataError as error:
        return error.problems


def _samples(root: Path, sheet: Sheet) -> Samples:
    name = sheet.path.name
    absent = set(COLUMNS) - set(map(column_key, sheet.columns))
    classes = sheet.take(CLASS) or [""] * len(sheet.rows)
    paths, domains, splits = sheet.take("path"), sheet.take("domain"), sheet.take("split")
    for title, cells in ((CLASS, classes), ("path", paths), ("domain", domains)):
        for index, cell in enumerate(cells or ()):
            if not cell:
                sheet.report(index, f"the {title} is empty")
    samples = Samples(root, "table", classes, domains, table=name, rows=sheet.rows, problems=sheet.problems)
    if splits:
        sides = choices(sheet, "split", splits, SPLITS)
        samples.is_test, samples.split_known = sides == SPLITS["test"], sides != UNKNOWN
    samples.boxes = _boxes(sheet)
    for title in sheet.columns:
        if meant := difflib.get_close_matches(column_key(title), absent, n=1, cutoff=0.8):
            sheet.problems.append(f"{name}: the column {title!r} is unknown; did you mean {meant[0]!r}?")
    if sheet.columns:
        samples.notes.append(f"Unused columns of {name}: {', '.join(sheet.columns)}.")

    if paths:
        spelling = partial(_spelling_on_disk, str(root), cache(_entries))
        samples.paths = [path and spelling(posixpath.normpath(path.replace("\\", "/"))) for path in paths]
    if (root / FEATURES).is_symlink() or (root / FEATURES).exists():
        _add_features(samples, sheet)
    elif not paths:
        sheet.problems.append(f"{name} has no column 'path', and there is no {FEATURES} beside it")
    return samples


def _boxes(sheet: Sheet) -> NDArray[np.float64] | None:
    given = {edge: sheet.take(edge) for edge in BOX}
    columns = {edge: cells for edge, cells in given.items() if cells}
    if len(columns) < len(BOX):
        if columns:
            lacking = ", ".join(edge for edge in BOX if edge not in columns)
            sheet.problems.append(f"{sheet.path.name}: boxes need four columns; missing: {lacking}")
        return None
    boxes = numbers(sheet, columns, optional=True)
    for index, edges in enumerate(zip(*columns.values(), strict=True)):
        if 0 < sum(edge.lower() in MISSING for edge in edges) < len(BOX):
            sheet.report(index, "the box is incomplete; give all four edges, or none for the whole image")
    boxes[np.isnan(boxes).any(axis=1)] = np.nan
    return boxes


def _add_features(samples: Samples, sheet: Sheet) -> None:
    if not samples.paths:
        samples.no_images_because = f"{samples.table} has no column 'path'"
    elif not any(os.path.isfile(posixpath.join(samples.root, path)) for path in samples.paths):  # noqa: PTH113
        samples.no_images_because = f"none of the files that {samples.table} lists is there"
    try:
        samples.features = scan_features(samples.root / FEATURES, len(sheet.rows))
    except DataError as error:
        sheet.problems += error.problems
        return
    for index in np.flatnonzero(~samples.features.finite):
        sheet.report(int(index), f"its features, {FEATURES}[{index}], hold NaN or infinity")


def _entries(folder: str) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    if os.path.isdir(folder) and os.access(folder, os.R_OK):  # noqa: PTH112
        for entry in Path(folder).iterdir():
            entries.setdefault(tidy(entry.name).casefold(), []).append(entry.name)
    return entries


def _spelling_on_disk(root: str, entries: Callable[[str], dict[str, list[str]]], path: str) -> str:
    """Windows and macOS find a file whatever its case and Unicode form, so tables made there rely on it."""
    if os.path.lexists(posixpath.join(root, path)):
        return path
    found = "/" if path.startswith("/") else ""
    for part in path.lstrip("/").split("/"):
        matches = entries(posixpath.join(root, found)).get(tidy(part).casefold(), [])
        exact = [match for match in matches if tidy(match) == part] or matches
        found = posixpath.join(found, exact[0] if len(exact) == 1 else part)
    return found
