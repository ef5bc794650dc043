"""Columns that state roles or a split in a form that is not read, such as `held_out` with 0 and 1."""

import re
from collections.abc import Collection, Set

from orchestrator.data.own.cells import MISSING, as_number
from orchestrator.data.own.words import SPLITS, VALIDATION, words_in

SIDE_WORDS = (
    SPLITS
    | {"seen", "unseen", "novel", "heldout", "holdout", "zeroshot", "eval", "evaluation"}
    | {"split", "partition", "fold", "subset", "set", "role"}
)
SIDE_VALUES = SPLITS | {"seen", "unseen", "base", "novel", "heldout", "holdout", "zeroshot", "eval"}
FILLERS = {
    "is", "in", "for", "use", "class", "classes", "img", "image", "sample", "flag", "mask", "id", "idx",
    "index", "zsl", "gzsl", "cv", "k", "official", "proposed", "standard",
}  # fmt: skip
# A title must say nothing else: `is_unseen_class` does, `seen_at_night` and `wing_fold` do not.
_SIDE, _FILLER = "|".join(sorted(SIDE_WORDS - {"trainval"})), "|".join(sorted(FILLERS))
SIDE_TITLE = re.compile(rf"({_FILLER})*({_SIDE})({_SIDE}|{_FILLER})*")
MAX_PARTS = 10  # as in ten folds


def states_sides(title: str, cells: Collection[str]) -> bool:
    """Whether the title and the cells agree that a column sorts its rows into a few parts for testing."""
    values = {cell.lower() for cell in cells}
    if not 1 < len(values) <= MAX_PARTS:
        return False
    given = values - MISSING
    named = {value for value in given if value in SIDE_VALUES or _letters(value) in SIDE_VALUES}
    if len(named) > 1:
        return True
    return bool(SIDE_TITLE.fullmatch(_letters(title))) and (bool(named) or _are_codes(given))


def might_name_validation(title: str, cells: Collection[str]) -> bool:
    """For a column that states sides: whether it tells more than seen from unseen."""
    values = {cell.lower() for cell in cells}
    return len(values) > 2 or bool(VALIDATION & {*values, *words_in(title)})


def _letters(text: str) -> str:
    return "".join(word for word in words_in(text) if not word.isdecimal())


def _are_codes(values: Set[str]) -> bool:
    """Flags, or the numbers of parts. Percentages and fractions are neither."""
    numbers = [as_number(value) for value in values - {"x", "y", "n"}]
    return all(number is not None and number.is_integer() and abs(number) <= MAX_PARTS for number in numbers)
