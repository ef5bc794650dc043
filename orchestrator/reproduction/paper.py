"""The rows of a paper's tables, as studies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.index import catalogue
from orchestrator.core.options import Options
from orchestrator.core.papers import Paper
from orchestrator.data.opening import DatasetCache
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.several import resolve_several


@dataclass(frozen=True)
class Selection:
    """Which part of a paper to run. None means all of it."""

    paper: Paper
    tables: Sequence[str] | None = None
    rows: Sequence[str] | None = None  # methods' names or the rows' titles
    datasets: Sequence[str] | None = None

    def studies(self, *, on_given_data: bool) -> list[str]:
        """Names of studies. On the user's data, a method's name alone unless one data set is named."""
        for name in self.datasets or ():
            if name not in catalogue().DATASETS:
                raise unknown("data set", name, catalogue().DATASETS)
        tables = self.paper.pick_tables(self.tables).values()
        pairs = [(method, table.datasets) for table in tables for method in table.methods]
        if not self.tables:
            pairs += [(method, self.paper.datasets) for method in self.paper.extra_methods]
        if self.rows:
            known = {row.title.lower(): row.method for table in tables for row in table.rows if row.method}
            known |= {method: method for method, _ in pairs}
            for row in self.rows:
                if row.lower() not in known:
                    raise unknown("row", row, known)
            pairs = [pair for pair in pairs if pair[0] in {known[row.lower()] for row in self.rows}]
        if on_given_data and not self.datasets:
            return list(dict.fromkeys(method for method, _ in pairs))
        wanted = self.datasets or self.paper.datasets
        # A table runs on any data that is not the paper's, but only on its own part of the paper's.
        names = [
            f"{method}_{dataset}"
            for dataset in wanted
            for method, own in pairs
            if dataset in own or dataset not in self.paper.datasets
        ]
        if not names:
            raise UserError(f"The paper has none of these rows on {', '.join(wanted)}.")
        return list(dict.fromkeys(names))


def resolve_rows(
    selection: Selection, options: Options, *, dry: bool, datasets: DatasetCache | None = None
) -> tuple[list[ResolvedStudy], dict[str, str]]:
    """The rows that apply, and why the others do not. --set and --search reach those that have the field."""
    names = selection.studies(on_given_data=options.data is not None)
    own = [name for name in names if name.split("_")[0] == selection.paper.method]
    rows = [replace(options, study=name) for name in names]
    hints_from = replace(options, study=min(own or names, key=len))
    return resolve_several(rows, dry=dry, datasets=datasets, hints_from=hints_from)
