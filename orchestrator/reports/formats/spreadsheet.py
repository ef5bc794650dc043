"""CSV with full precision, in which no name can be taken for a formula."""

import csv
import io
from collections.abc import Iterable, Mapping

from orchestrator.reports.formats.text import one_line
from orchestrator.reports.sheets import Cell, Sheet


def _field(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def records(rows: Iterable[Mapping[str, object]]) -> str:
    """Text is quoted and numbers are not. A missing value is empty."""
    rows, buffer = list(rows), io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_field, names))
    writer.writerows([_field(row.get(name)) for name in names] for row in rows)
    return buffer.getvalue()


def _numbers(cell: Cell) -> dict[str, object]:
    ours, budgets = cell.ours, cell.budgets
    spent = {
        "folds": len(budgets),
        "training_trials": sum(budget.training.total for budget in budgets),
        "failed_trials": sum(budget.training.failed for budget in budgets),
        "threshold_trials": sum(budget.threshold.total for budget in budgets),
    }
    return {
        "mean": ours and ours.mean,
        "n": ours and len(ours.scores),
        "half_interval_95": cell.half_width,
        "quoted": cell.quoted,
        "gap": cell.gap,
        "seed_half_interval_95": ours and ours.seed_half_width,
        "p_value": cell.p_value,
        "comparisons": cell.comparisons,
        "bold": int(cell.bold),
        **(spent if budgets else dict.fromkeys(spent)),
    }


def table(sheet: Sheet) -> str:
    """A table of scores has a line for each cell, with the trials of all the cell's folds."""
    if sheet.is_text:
        names = [sheet.corner, *(column.full_title for column in sheet.columns)]
        return records(dict(zip(names, [title, *cells], strict=True)) for title, cells in sheet.rows)
    return records(
        {"row": title, "group": column.group, "column": column.title, **_numbers(cell)}
        for title, cells in sheet.rows
        for column, cell in zip(sheet.columns, cells, strict=True)
        if isinstance(cell, Cell)
    )
