"""The rows of a paper's tables, as studies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.api import Sweep
from orchestrator.core.errors import Inapplicable, UserError, unknown
from orchestrator.core.index import catalogue
from orchestrator.core.papers import Paper
from orchestrator.data.opening import DatasetCache
from orchestrator.search.resolved import ResolvedStudy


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


def design_rows(
    selection: Selection, options: Sweep, *, dry: bool
) -> tuple[list[ResolvedStudy], dict[str, str]]:
    """The rows that apply, and why the others do not. `options.set` reaches the rows that have the field."""
    names = selection.studies(on_given_data=options.data is not None)
    settings = {name: _own_settings(name, options) for name in names}
    for path in options.set:
        if not any(path in own for own in settings.values()):
            # It raises, with hints from the paper's own method if that is among the rows.
            own_method = [name for name in names if name.split("_")[0] == selection.paper.method]
            replace(options, study=min(own_method or names, key=len), set={}).draft().method.resolve(path)
    datasets, designs, skipped = DatasetCache(), [], {}
    for name in names:
        try:
            designs.append(
                replace(options, study=name, set=settings[name]).design(dry=dry, datasets=datasets)
            )
        except Inapplicable as reason:
            skipped[name] = str(reason)
    if not designs:
        raise UserError("\n".join(skipped.values()))
    return designs, skipped


def _own_settings(name: str, options: Sweep) -> dict[str, Any]:
    study = replace(options, study=name, set={}).draft()
    own = {}
    for path, value in options.set.items():
        with suppress(UserError):
            study.method.resolve(path)
            own[path] = value
    return own
