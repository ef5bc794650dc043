"""The usual names of columns and splits, and the words in a name."""

import re

# In the form that `column_key` gives. The first of each is the documented one.
CLASS_TITLES = ("class", "classname", "label", "labels", "labelname", "category", "categoryname")
PATH_TITLES = (
    "path", "filename", "filepath", "file", "image", "imagepath", "imagename", "imagefile", "img", "imgpath",
)  # fmt: skip

TRAIN = frozenset({"train", "training", "trainval"})
VALIDATION = frozenset({"val", "valid", "validation", "crossval", "dev"})
TEST = frozenset({"test", "testing", "test_seen", "test_unseen"})
SPLITS = TRAIN | VALIDATION | TEST


def words_in(name: str) -> list[str]:
    """`speciesID_2` as species, id and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def few(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def name_same_groups(first: list[str], second: list[str]) -> bool:
    """Whether two labellings of the same samples differ only in what they call each class."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
