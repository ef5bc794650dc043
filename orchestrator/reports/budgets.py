"""The trials and seeds behind a table's lines, in words."""

from collections.abc import Callable, Sequence

from orchestrator.core.budget import Budget
from orchestrator.reports.grid import Line


def trials_of(budgets: Sequence[Budget]) -> str:
    """The trials that train in one of these folds, round by round, such as "20 + 4 (1 failed)"."""
    by_round = zip(*(budget.trials_by_round for budget in budgets), strict=False)
    text = " + ".join(map(span, by_round)) or "0"
    if failed := sum(budget.training.failed for budget in budgets):
        text += f" ({failed} failed)" if len(budgets) == 1 else f" ({failed} failed in all)"
    return text


def seeds_of(budgets: Sequence[Budget]) -> str:
    return span([budget.seeds for budget in budgets])


def span(counts: Sequence[int]) -> str:
    """Folds may have been run at different budgets."""
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def _describe(line: Line, describe: Callable[[Sequence[Budget]], str]) -> str:
    """For each data set where they differ. Empty if the line has no result."""
    texts = {
        study.data_heading: describe([result.budget for result in study.results.values()])
        for study in line.studies.values()
        if study.results
    }
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return "; ".join(f"{data}: {text}" for data, text in texts.items())


def state_budgets(lines: Sequence[Line], *, with_trials: bool = True) -> tuple[str, dict[str, list[str]]]:
    """A sentence on what all the lines share, and by its heading a column for what they do not."""
    has_folds = any(len(study.results) > 1 for line in lines for study in line.studies.values())
    kinds = {"Trials per fold" if has_folds else "Trials": trials_of} if with_trials else {}
    shared, columns = [], {}
    for heading, describe in {**kinds, "Seeds": seeds_of}.items():
        texts = [_describe(line, describe) for line in lines]
        different = set(texts) - {""}
        if len(different) > 1:
            columns[heading] = texts
        elif different:
            shared.append(f"{heading}: {different.pop()}.")
    return " ".join(shared), columns
