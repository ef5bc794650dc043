"""A rough reading of a table, list or array of unknown form: enough to tell what it is about."""

import csv
import json
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.data.own.sheet import DELIMITERS, HEADER_SEARCH_LINES, tidy

TEXT = frozenset({".csv", ".tsv", ".txt", ".lst", ".list", ".dat"})
JSON_LINES = frozenset({".jsonl", ".ndjson"})
UNREAD = frozenset(
    {".xlsx", ".xls", ".ods", ".numbers", ".mat", ".pt", ".pth", ".safetensors", ".pkl", ".pickle"}
    | {".h5", ".hdf5", ".xml", ".yaml", ".yml", ".arrow", ".feather", ".gz"}
)
DATA_SUFFIXES = TEXT | JSON_LINES | UNREAD | {".json", ".parquet", ".npy", ".npz"}
MAX_BYTES = 200_000_000  # of text; a larger file is judged by its name
MAX_ROWS = 2000
MAX_COLUMNS = 40

Row = dict[str | int, str]  # cells by title, or by position where the file has no titles


@dataclass(frozen=True)
class Glance:
    rows: list[Row] = field(default_factory=list)  # evenly spread over the file, where it has many
    length: int = 0  # the number of all its rows
    titles: frozenset[str] = frozenset()  # for text, its first line, which may or may not be a header
    shapes: tuple[tuple[int, ...], ...] = ()  # of its numeric arrays

    def columns(self) -> list[str | int]:
        return list(dict.fromkeys(title for row in self.rows for title in row))


def glance_at(file: Path) -> Glance | None:
    """None for a file that cannot be read, or only by running its code."""
    suffix = file.suffix.lower()
    try:
        if suffix in (".npy", ".npz"):
            return _arrays(file)
        if suffix == ".parquet":
            return _parquet(file)
        if suffix in UNREAD or file.stat().st_size > MAX_BYTES:
            return None
        text = file.read_text(encoding="utf-8-sig")
        if suffix == ".json":
            return _of_rows(list(_json_rows(json.loads(text))))
        lines = [line for line in text.splitlines() if line.strip(DELIMITERS + " ")]
        if suffix in JSON_LINES:
            return _of_rows(list(_json_rows([json.loads(line) for line in _spread(lines)])), len(lines))
        return _text(lines)
    except (OSError, ValueError, EOFError, RecursionError, csv.Error, zipfile.BadZipFile, pa.ArrowException):
        return None


def _spread(items: list[Any]) -> list[Any]:
    return items[:: len(items) // MAX_ROWS + 1]


def _of_rows(rows: list[Row], length: int | None = None) -> Glance:
    titles = frozenset(title for row in rows for title in row if isinstance(title, str))
    return Glance(_spread(rows), length or len(rows), titles)


def _row(cells: Iterable[tuple[str | int, object]]) -> Row:
    return {title: "" if cell is None else tidy(str(cell)) for title, cell in islice(cells, MAX_COLUMNS)}


def _text(lines: list[str]) -> Glance:
    if not lines:
        return Glance()
    top = lines[:HEADER_SEARCH_LINES]
    typical = top[len(top) // 2]
    # The comma comes last, since it marks decimals where cells are parted by something else.
    delimiter = next((mark for mark in "\t;|," if sum(mark in line for line in top) > len(top) / 2), None)

    def cells(line: str) -> list[str]:
        if delimiter:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return line.split()

    # A title may stand above the header, and has fewer cells.
    width = len(cells(typical))
    least = min(width, max(width - 1, 2))
    start = next(n for n, line in enumerate(top) if line == typical or sum(map(bool, cells(line))) >= least)
    header = [tidy(cell) for cell in cells(lines[start])]
    has_titles = len(set(header)) == len(header) == width
    rows = [
        _row(zip(header, cells(line), strict=False) if has_titles else enumerate(cells(line)))
        for line in _spread(lines[start:])
    ]
    return Glance(rows, len(lines) - start, frozenset(header))


def _json_rows(value: Any, above: tuple[str, ...] = ()) -> Iterator[Row]:
    """A row for each record, entry or listed name, after the keys that lead to it."""

    def is_plain(item: Any) -> bool:
        return not isinstance(item, dict | list)

    if is_plain(value):
        yield _row(enumerate([*above, value]))
    elif isinstance(value, dict):
        if above and all(map(is_plain, value.values())) and len(value) <= MAX_COLUMNS:
            yield _row([*enumerate(above), *value.items()])
        for key, item in value.items():
            yield from _json_rows(item, (*above, key))
    elif all(is_plain(item) and not isinstance(item, str) for item in value):
        yield _row(enumerate([*above, *value]))
    else:
        for item in value:
            if isinstance(item, dict):
                yield _row([*enumerate(above), *item.items()])
            elif isinstance(item, list):
                yield _row(enumerate([*above, *item]))
            else:
                yield _row(enumerate([*above, item]))


def _parquet(file: Path) -> Glance:
    with pq.ParquetFile(file) as table:
        first = next(table.iter_batches(MAX_ROWS), None)
        records = [] if first is None else first.to_pylist()
        return _of_rows([_row(record.items()) for record in records], table.metadata.num_rows)


def _as_text(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _arrays(file: Path) -> Glance | None:
    if file.suffix.lower() == ".npy":
        arrays = {file.stem: np.asarray(np.lib.format.open_memmap(file, mode="r"))}
    elif file.stat().st_size > MAX_BYTES:
        return None
    else:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    return glance_at_arrays(arrays)


def glance_at_arrays(arrays: dict[str, np.ndarray]) -> Glance:
    rows: list[Row] = []
    for name, array in arrays.items():
        if array.dtype.kind in "US":
            rows += [_row(enumerate([name, text])) for text in _as_text(array).ravel()]
        elif array.ndim == 1:
            rows.append(_row(enumerate([name, *array[:MAX_COLUMNS]])))
    shapes = tuple(array.shape for array in arrays.values() if array.dtype.kind in "fiub")
    return Glance(_spread(rows), len(rows), frozenset(arrays), shapes)
