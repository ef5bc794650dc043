"""Studies laid out in lines and places: what the papers' tables and the general ones share."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.core.budget import Budget
from orchestrator.reports.sheets import Cell, Column, Estimate, Sheet
from orchestrator.reports.snapshot import AREA, ORACLE, StoredStudy

METRIC_TITLES = {"H_plain": "H, no offset", ORACLE: "H, oracle", AREA: "S-U area"}
ORACLE_NOTE = "The oracle H takes the threshold that is best on the test data: an upper bound, not a result."
PAIRING_NOTE = (
    "Differences are paired: taken within each seed and fold, on the same test data, and averaged over a "
    "seed's folds."
)


@dataclass(frozen=True)
class Place:
    """What a column measures."""

    column: Column
    data: Hashable  # picks a line's study
    folds: tuple[str, ...]  # averaged
    metric: str


@dataclass(frozen=True)
class Line:
    title: str
    studies: Mapping[Hashable, StoredStudy]
    plain: bool = False  # whether a study that has an offset is scored without it

    def values(self, place: Place) -> list[float]:
        study = self.studies.get(place.data)
        if study is None:
            return []
        plain = study.seed_means(place.folds, f"{place.metric}_plain") if self.plain else []
        return plain or study.seed_means(place.folds, place.metric)

    def cell(self, place: Place) -> Cell:
        if not (values := self.values(place)):
            return Cell()
        results = self.studies[place.data].results
        return Cell(Estimate.of(values), budgets=tuple(results[fold].budget for fold in place.folds))

    def trials(self) -> str:
        """The search behind the line, for each data set where they differ. Empty if it has no result."""
        texts = {
            study.data_title: describe_trials([result.budget for result in study.results.values()])
            for study in self.studies.values()
            if study.results
        }
        if len(set(texts.values())) == 1:
            return next(iter(texts.values()))
        return "; ".join(f"{data}: {text}" for data, text in texts.items())

    def splits(self, place: Place) -> list[str]:
        return [self.studies[place.data].facts[fold]["test_split"] for fold in place.folds]


def describe_trials(budgets: Sequence[Budget]) -> str:
    """The trials behind some folds' results, such as "20 + 4 training (1 failed), 20 threshold"."""
    by_round = zip(*(budget.trials_by_round for budget in budgets), strict=False)
    counts = " + ".join(map(_span, by_round))
    text = f"{counts} training" if counts else "none"
    if failed := sum(budget.training.failed for budget in budgets):
        text += f" ({failed} failed)"
    if any(thresholds := [budget.threshold.total for budget in budgets]):
        text += f", {_span(thresholds)} threshold"
    return text


def _span(counts: Sequence[int]) -> str:
    """Folds may have been run at different budgets."""
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def metric_title(metric: str) -> str:
    return METRIC_TITLES.get(metric, metric)


def fold_places(group: str, data: Hashable, folds: tuple[str, ...], metric: str) -> list[Place]:
    """A place for each fold, and then one for their mean."""
    places = [Place(Column(fold, group), data, (fold,), metric) for fold in folds]
    return [*places, Place(Column("mean", group), data, folds, metric)] if len(folds) > 1 else places


def score_sheet(
    name: str, title: str, lines: Sequence[Line], places: Sequence[Place], notes: Sequence[str]
) -> Sheet:
    rows = [(line.title, [line.cell(place) for place in places]) for line in lines]
    oracle = [ORACLE_NOTE] * any(place.metric == ORACLE for place in places)
    columns, trials = [place.column for place in places], [line.trials() for line in lines]
    return Sheet(name, title, "Method", columns, rows, [*oracle, *notes], trials)


def difference_sheets(name: str, title: str, lines: Sequence[Line], places: Sequence[Place]) -> list[Sheet]:
    """Each line minus the last one that has a result. Without two such lines there is no sheet."""
    places = [place for place in places if place.metric != ORACLE]
    lines = [line for line in lines if any(line.values(place) for place in places)]
    if len(lines) < 2:
        return []
    *others, reference = lines

    def cell(line: Line, place: Place) -> Cell:
        pairs = list(zip(line.values(place), reference.values(place), strict=False))
        if not pairs or line.splits(place) != reference.splits(place):
            return Cell()
        return Cell(Estimate.of([own - other for own, other in pairs]), signed=True)

    rows = [(line.title, [cell(line, place) for place in places]) for line in others]
    columns, heading = [place.column for place in places], f"{title}: each row minus {reference.title}"
    notes = [PAIRING_NOTE, f"The trials of {reference.title}: {reference.trials()}."]
    trials = [line.trials() for line in others]
    return [Sheet(f"{name}-differences", heading, "Method", columns, rows, notes, trials)]


def studies_in(lines: Iterable[Line]) -> list[StoredStudy]:
    return list(dict.fromkeys(study for line in lines for study in line.studies.values()))
