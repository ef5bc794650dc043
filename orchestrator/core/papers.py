"""The shape of a paper's tables. The tables themselves are data, in `search_spaces.papers`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.core.errors import unknown

MEAN = "mean"  # the column of a mean over folds


@dataclass(frozen=True)
class Row:
    title: str
    method: str | None  # its name in the index; None for a row that is only quoted
    published: Mapping[tuple[str, str], float]  # by column and metric
    plain: bool = False  # whether the paper scores it without an offset on the seen classes
    fine_tuned: bool = False  # whether the paper trains its backbone


@dataclass(frozen=True)
class Table:
    """The columns are data sets or, with `folds`, the folds of one data set and their mean."""

    title: str
    datasets: tuple[str, ...]
    metrics: tuple[str, ...]
    rows: tuple[Row, ...]  # the paper's own method comes last
    folds: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def methods(self) -> list[str]:
        return [row.method for row in self.rows if row.method]


@dataclass(frozen=True)
class Paper:
    title: str
    method: str  # the one that it proposes
    datasets: tuple[str, ...]
    tables: dict[str, Table]
    layout: str  # in which its data is published
    backbone: str  # how the name of its backbone starts
    image_size: int
    dataset_titles: Mapping[str, str] = field(default_factory=dict)
    # The methods that a figure compares, by their labels in it.
    confidence_figure: Mapping[str, str] = field(default_factory=dict)
    generated_figure: Mapping[str, str] = field(default_factory=dict)

    @property
    def extra_methods(self) -> tuple[str, ...]:
        """Those that only the figures need."""
        in_tables = {method for table in self.tables.values() for method in table.methods}
        in_figures = [*self.confidence_figure.values(), *self.generated_figure.values()]
        return tuple(method for method in in_figures if method not in in_tables)

    def pick_tables(self, numbers: Sequence[str] | None) -> dict[str, Table]:
        """The tables with these numbers, or all of them."""
        for number in numbers or ():
            if number not in self.tables:
                raise unknown("table", number, self.tables)
        return {number: self.tables[number] for number in numbers or self.tables}
