"""Labels and paths that were saved with the features, as evidence of the order of their rows."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from orchestrator.data.own.cells import as_number, cells_of
from orchestrator.data.own.glance import MAX_BYTES
from orchestrator.data.own.mentions import PathFinder, folded
from orchestrator.data.own.samples import Samples
from orchestrator.data.own.sheet import column_key
from orchestrator.data.own.unread import MAX_FILES, PREDICTION_WORDS, way_without
from orchestrator.data.own.words import CLASS_TITLES, PATH_TITLES, name_same_groups, words_in

LABEL_NAMES = frozenset({"label", "labels", "y", "target", "targets", "class", "classes", "classnames"})
SECOND_ITEM = "item 1"  # of a saved tuple, which is usually (features, labels)


def problems_of_order(samples: Samples, paths: list[str] | None) -> list[str]:
    """`paths` are those of the table, whether or not the files are there."""
    finder = PathFinder(paths) if paths else None
    return [
        f"{entry} {cause}, so the features may be in another order than the table. "
        f"Put the rows of both in one order. {way_without(entry, samples)}"
        for entry, name, cells in _columns(samples)
        if (cause := _conflict(samples, finder, name, cells))
    ]


def unread_arrays(samples: Samples) -> list[str]:
    """The other arrays in the file of features, apart from labels and paths."""
    checked = {*LABEL_NAMES, *PATH_TITLES, *(f"{title}s" for title in PATH_TITLES), column_key(SECOND_ITEM)}
    return [entry for entry in samples.other_arrays if column_key(entry.partition(":")[2]) not in checked]


def _columns(samples: Samples) -> Iterator[tuple[str, str, list[str]]]:
    """The place, name and cells of each array or list with one value a sample, in or beside the features."""
    for entry, inside in samples.other_arrays.items():
        if cells := cells_of(inside, len(samples.classes)):
            yield entry, entry.partition(":")[2], cells
    for file in [file for file in samples.unread if "/" not in file][:MAX_FILES]:
        path = samples.root / file
        if (array := _read(path)) is not None and (cells := cells_of(array, len(samples.classes))):
            yield file, path.stem, cells


def _read(path: Path) -> np.ndarray | None:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if path.suffix.lower() in (".txt", ".csv") and path.stat().st_size <= MAX_BYTES:
            lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
            has_title = bool(lines) and column_key(lines[0]) in (*CLASS_TITLES, *PATH_TITLES)
            if not any("," in line or "\t" in line for line in lines):
                return np.array(lines[1:] if has_title else lines, dtype=object)
    except (OSError, ValueError):
        return None  # it is judged with the other unread files
    return None


def _conflict(samples: Samples, finder: PathFinder | None, name: str, cells: list[str]) -> str | None:
    classes, key = samples.classes, column_key(name)
    if PREDICTION_WORDS & {word.removesuffix("s") for word in words_in(name)}:
        return None
    values = set(cells)
    is_text = all(as_number(value) is None for value in values)
    is_second_item = name == SECOND_ITEM and len(values) < len(cells)
    if key in LABEL_NAMES or is_second_item or (is_text and _are_classes(cells, classes)):
        if (row := _first_other_class(cells, classes)) is not None:
            return f"has {cells[row]!r} where {samples.where(row)} has {classes[row]!r}"
        if not name_same_groups(classes, cells):
            return "groups the samples otherwise than the table's classes do"
    elif is_text or key.removesuffix("s") in PATH_TITLES:
        if finder:
            row = _first_other_path(cells, finder)
            return None if row is None else f"has {cells[row]!r} where {samples.where(row)} has another file"
        folders = [PurePosixPath(folded(cell)).parent.name for cell in cells]
        if _are_classes(folders, classes) and (row := _first_other_class(folders, classes)) is not None:
            return f"has {cells[row]!r} where {samples.where(row)} has the class {classes[row]!r}"
    return None


def _plain_names(names: list[str]) -> list[str]:
    """One spelling for `Polar_Bear` and `polar bear`, and for `7`, `007` and `7.0`."""

    def plain(name: str) -> str:
        number = as_number(name)
        return " ".join(words_in(name.casefold())) if number is None else str(number)

    spelling = {name: plain(name) for name in set(names)}
    return [spelling[name] for name in names]


def _are_classes(labels: list[str], classes: list[str]) -> bool:
    return set(_plain_names(labels)) == set(_plain_names(classes))


def _first_other_class(labels: list[str], classes: list[str]) -> int | None:
    """The first row whose label is the name of another class than its own."""
    pairs = list(zip(_plain_names(labels), _plain_names(classes), strict=True))
    if _renumbered(set(pairs)):
        return None
    known = {name for _, name in pairs}
    return next((row for row, (label, name) in enumerate(pairs) if label != name and label in known), None)


def _renumbered(pairs: set[tuple[str, str]]) -> bool:
    """Whether labels are other numbers for numbered classes in the same order, as 0, 1, 2 are for 1, 2, 5."""
    try:
        names = [name for _, name in sorted((float(label), float(name)) for label, name in pairs)]
    except ValueError:
        return False
    return names == sorted(names)


def _first_other_path(mentions: list[str], finder: PathFinder) -> int | None:
    """The first row that names the file of another row."""
    paths = finder.folded_paths
    for row, mention in enumerate(mentions):
        if folded(mention) == paths[row]:
            continue
        if (found := finder.find(mention, "")) is not None and paths[found] != paths[row]:
            return row
    return None
