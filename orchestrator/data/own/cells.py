"""The cells of a table as numbers, or as one of a few words."""

import math
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from orchestrator.data.own.sheet import InputTable, tidy

MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none"})
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
UNKNOWN = -1


def choices(
    sheet: InputTable, title: str, cells: list[str], meanings: Mapping[str, int]
) -> NDArray[np.int64]:
    """What each cell means, or UNKNOWN where it was reported."""
    values = np.array([meanings.get(cell.lower(), UNKNOWN) for cell in cells], dtype=np.int64)
    for index in np.flatnonzero(values == UNKNOWN):
        given = repr(cells[index]) if cells[index] else "empty"
        sheet.report(int(index), f"the {title} is {given}; use one of {', '.join(meanings)}")
    return values


def numbers(
    sheet: InputTable, columns: Mapping[str, list[str]], *, optional: bool = False
) -> NDArray[np.float64]:
    """(rows, columns), with NaN where a cell was reported or, if `optional`, left empty."""
    numeric = [cell for cells in columns.values() for cell in cells if as_number(cell) is not None]
    unclear = _unclear_mark(numeric, sheet.delimiter)
    values = np.full((len(sheet.rows), len(columns)), np.nan)
    for position, (title, cells) in enumerate(columns.items()):
        if not optional and all(as_number(cell) is None for cell in cells):
            found = f"text such as {max(cells)!r}" if any(cells) else "nothing"
            sheet.problems.append(
                f"{sheet.path.name}: the column {title!r} holds {found}; give numbers, or remove it"
            )
            continue
        for index, cell in enumerate(cells):
            value = as_number(cell)
            if cell.lower() in MISSING:
                if not optional:
                    sheet.report(index, f"{title} is {cell or 'empty'}; it needs a number")
            elif value is None or not math.isfinite(value):
                sheet.report(index, f"{title} is {cell!r}, which is not a plain, finite number")
            elif unclear and unclear in cell:
                sheet.report(
                    index,
                    f"{title} is {cell!r}, where {unclear!r} could mark decimals or thousands; "
                    "use commas between cells, decimal points, and no thousands separators",
                )
            else:
                values[index, position] = value
    return values


def cells_of(array: np.ndarray, count: int) -> list[str] | None:
    """The array as a table's column, if it has one value for each of `count` rows."""
    if array.shape not in ((count,), (count, 1)):
        return None
    values = array.ravel().tolist()
    return [tidy(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)) for cell in values]


def _unclear_mark(numeric: list[str], delimiter: str) -> str | None:
    """The comma or the point, if the table does not show that it marks decimals."""
    with_commas, with_points = ([cell for cell in numeric if mark in cell] for mark in ",.")
    if with_commas and with_points:
        return "." if delimiter == ";" else ","
    # Spreadsheets that write decimal commas part their cells with semicolons.
    foreign, cells = (".", with_points) if delimiter == ";" else (",", with_commas)
    return foreign if all(MAYBE_THOUSANDS.fullmatch(cell) for cell in cells) else None


def as_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return TRUTH.get(cell.lower())
