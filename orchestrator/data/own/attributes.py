"""Which numeric columns of a classes table describe the classes, and which only keep count of them."""

import re

import numpy as np
from numpy.typing import NDArray

from orchestrator.data.own.cells import as_number
from orchestrator.data.own.sheet import IGNORE, column_key
from orchestrator.data.own.stated import might_name_validation, states_sides
from orchestrator.data.own.words import words_in
from orchestrator.data.roles import Role

DECLARED = "attribute:"  # before a title, it makes the column an attribute whatever it looks like
REMARK_TITLES = frozenset({"note", "remark", "comment", "description"})
ROLE_TITLES = frozenset({"seen", "unseen", "isseen", "isunseen", "istrain", "istest", "isval"})
BOOKKEEPING_TITLE = re.compile(
    r"(class|label|row)?(id|index|idx|no\.?|nr|num|number|code)|#|label|level0|wnid|count"
    r"|(n|num|numberof|total|#)?(image|img|photo|sample|example)s?(count)?"
)
FAR_LARGER = 10  # times the largest value of the other columns
LARGER = 2  # is enough for whole numbers in a table of other values
MIN_COUNT = 20  # smaller whole numbers, such as legs, are usual attributes
MIN_CLASSES = 6  # among fewer, whole numbers differ by chance
MIN_SHUFFLED_CLASSES = 8  # among fewer, ratings use each of 1, 2, 3, ... once by chance
MIN_EMBEDDING_WIDTH = 32


def is_declared(title: str) -> bool:
    return title.casefold().startswith(DECLARED)


def attribute_name(title: str) -> str:
    return title[len(DECLARED) :].strip() if is_declared(title) else title


def is_aside(title: str, cells: list[str]) -> bool:
    """Whether the title and the cells agree that a column holds remarks, IDs or numbers of samples."""
    key = column_key(title)
    if is_declared(title):
        return False
    if key.removesuffix("s") in REMARK_TITLES:
        return True
    if not BOOKKEEPING_TITLE.fullmatch(key) and "id" not in words_in(title):
        return False
    values = [as_number(cell) for cell in cells]
    is_flag = set(values) <= {0, 1} and len(set(values)) < len(values)
    return not is_flag and all(value is None or value.is_integer() for value in values)


def doubtful_columns(file: str, titles: tuple[str, ...], values: NDArray[np.float64]) -> list[str]:
    """A problem for each column of (classes, attributes) that does not belong with the others."""
    if not np.isfinite(values).all():  # already reported
        return []
    whole = (values == values.round()).all(axis=0)
    causes = _counts(values, whole) | _numberings(values, whole) | _far_larger(values, whole)
    return [
        f"{file}: the column {titles[column]!r} {cause}. If it is no attribute, remove it or call it "
        f"'{IGNORE}{titles[column]}'. If it is one, bring it to the scale of the others, or call it "
        f"'{DECLARED}{titles[column]}' to use it as it is"
        for column, cause in sorted(causes.items())
        if not is_declared(titles[column])
    ]


def role_columns(
    file: str, titles: tuple[str, ...], values: NDArray[np.float64], roles: NDArray[np.int64] | None
) -> list[str]:
    """A problem for each column that seems to give roles. `roles` are those stated."""

    def gives_roles(title: str, column: NDArray[np.float64]) -> bool:
        if column_key(title) in ROLE_TITLES:
            return True
        cells = [str(value) for value in np.unique(column).tolist()]
        is_drawn = roles is None or (Role.VAL not in roles and might_name_validation(title, cells))
        return is_drawn and states_sides(title, cells)

    return [
        f"{file}: the column {title!r} seems to give roles, and would be read as an attribute; "
        f"write train, val or test in a column 'role' instead. If it gives none, call it '{IGNORE}{title}' "
        f"to leave it out, or '{DECLARED}{title}' to use it as an attribute"
        for title, column in zip(titles, values.T, strict=True)
        if not is_declared(title) and gives_roles(title, column)
    ]


def _numberings(values: NDArray[np.float64], whole: NDArray[np.bool_]) -> dict[int, str]:
    """Columns that give each class a whole number of its own, in a table whose other columns do not."""
    steps = np.diff(np.sort(values, axis=0), axis=0)
    distinct = whole & (steps > 0).all(axis=0)
    if len(values) < MIN_CLASSES or 2 * distinct.sum() >= len(distinct):
        return {}
    sizes = np.abs(values).max(axis=0)
    if len(values) < MIN_SHUFFLED_CLASSES:
        steps = np.diff(values, axis=0)
    numbering = distinct & ((steps == 1).all(axis=0) | (sizes > LARGER * sizes[~distinct].max()))
    return dict.fromkeys(np.flatnonzero(numbering).tolist(), "numbers the classes, as an ID does")


def _counts(values: NDArray[np.float64], whole: NDArray[np.bool_]) -> dict[int, str]:
    """Columns of large whole numbers, in a table that is mostly of smaller fractions."""
    if 2 * whole.sum() >= len(whole):
        return {}
    sizes = np.abs(values).max(axis=0)
    large = whole & (sizes >= MIN_COUNT) & (sizes > LARGER * sizes[~whole].max())
    return dict.fromkeys(np.flatnonzero(large).tolist(), "has large whole numbers, as a count or a code does")


def _far_larger(values: NDArray[np.float64], whole: NDArray[np.bool_]) -> dict[int, str]:
    """Columns above a wide gap in scale. Once rows have unit length, nothing else would count."""
    sizes = np.abs(values).max(axis=0)
    order = [column for column in np.argsort(-sizes).tolist() if sizes[column] > 0]
    # Text models give a few dimensions very large values, which are never whole numbers.
    is_embedding = len(order) >= MIN_EMBEDDING_WIDTH and (values < 0).any()
    for count in range(len(order) // 2, 0, -1):
        rest = sizes[order[count]]
        if sizes[order[count - 1]] >= FAR_LARGER * rest:
            return {
                column: f"reaches {sizes[column]:g} where most columns stay within {rest:g}, "
                "and so would drown them"
                for column in order[:count]
                if whole[column] or not is_embedding
            }
    return {}
