"""A table of a report, before it takes any format."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from orchestrator.core import uncertainty
from orchestrator.core.budget import Budget

Part = Literal["text", "ours", "missing", "quoted", "gap"]
MISSING = "—"
TRIALS_NOTE = (
    "Trials are counted for one fold, round by round, and failed ones over all folds. "
    "Threshold trials train nothing."
)


@dataclass(frozen=True)
class Estimate:
    mean: float
    n: int
    half: float | None  # of the width of the 95% t interval

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        return (
            cls(statistics.fmean(values), len(values), uncertainty.Estimate(values, None).seed_half_width)
            if values
            else None
        )

    def show(self, *, signed: bool = False) -> str:
        spread = "" if self.half is None else f" ± {self.half:.1f}"
        return f"{_signed(self.mean) if signed else format(self.mean, '.1f')}{spread} ({self.n})"


def _signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")


@dataclass(frozen=True)
class Cell:
    ours: Estimate | None = None
    quoted: float | None = None
    comparable: bool = False  # whether the two share their data and protocol
    signed: bool = False
    quoted_only: bool = False  # in a column where nothing of ours was run
    budgets: tuple[Budget, ...] = ()  # of the folds behind `ours`

    @property
    def gap(self) -> float | None:
        return (
            self.ours.mean - self.quoted
            if self.comparable and self.ours and self.quoted is not None
            else None
        )


def parts(cell: Cell | str) -> list[tuple[Part, str]]:
    """The lines of a cell, each with its kind."""
    if isinstance(cell, str):
        return [("text", cell)]
    lines: list[tuple[Part, str]] = []
    if cell.ours:
        lines.append(("ours", cell.ours.show(signed=cell.signed)))
    elif cell.quoted is None or not cell.quoted_only:
        lines.append(("missing", MISSING))
    if cell.quoted is not None:
        lines.append(("quoted", f"[{cell.quoted}]"))
    if cell.gap is not None:
        lines.append(("gap", f"Δ {_signed(cell.gap)}"))
    return lines


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""


@dataclass(frozen=True)
class Sheet:
    name: str  # of its files
    title: str
    corner: str  # the heading of the rows' titles
    columns: Sequence[Column]
    rows: Sequence[tuple[str, Sequence[Cell | str]]]
    notes: Sequence[str] = ()
    trials: Sequence[str] = ()  # the search behind each row, in words; empty for a sheet that states none

    def with_trials_column(self) -> "Sheet":
        """The sheet as it is printed. A spreadsheet has each cell's budget as numbers instead."""
        if not any(self.trials):
            return self
        rows = [(title, [*cells, text]) for (title, cells), text in zip(self.rows, self.trials, strict=True)]
        columns, notes = [*self.columns, Column("Trials")], [TRIALS_NOTE, *self.notes]
        return replace(self, columns=columns, rows=rows, notes=notes, trials=())

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper headings, each with the number of columns below it; none if there are none."""
        runs = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return runs if any(group for group, _ in runs) else []

    @property
    def is_text(self) -> bool:
        return all(isinstance(cell, str) for _, cells in self.rows for cell in cells)

    @property
    def footnotes(self) -> list[str]:
        """How to read the kinds of entry that occur, and then the notes."""
        kinds = {kind for _, cells in self.rows for cell in cells for kind, _ in parts(cell)}
        legend = {
            "ours": "Test scores in percent: mean ± 95% t interval (n seeds); one seed has no interval.",
            "quoted": "Values in [brackets] are quoted from the paper, not measured here.",
            "gap": "Δ is ours minus the quoted value.",
            "missing": f"{MISSING} marks a missing result.",
        }
        key = " ".join(text for kind, text in legend.items() if kind in kinds)
        return [note for note in (key, *self.notes) if note]
