"""Lists such as `art_train.txt` beside folders of images: one `path [label]` a line."""

import posixpath
import re
from dataclasses import dataclass

import numpy as np

from orchestrator.data import limits
from orchestrator.data.own.samples import Samples
from orchestrator.data.own.words import SPLITS, TEST, few, name_same_groups, words_in
from orchestrator.data.settings import SETTINGS
from orchestrator.data.walking import is_image

PATH_AND_LABEL = re.compile(r"(.+?\.\w+)[\s,;]+(\S+)")
WITHOUT_LISTS = f"or name the lists under ignore in {SETTINGS} to go without them"


@dataclass(frozen=True)
class _Listed:
    is_test: bool
    rows: list[int]


def apply_lists(samples: Samples) -> None:
    """Takes the split from those of the unread files that are such lists."""
    lists = {file: listed for file in samples.unread if (listed := _read_list(samples, file))}
    if not lists:
        return
    samples.unread = [file for file in samples.unread if file not in lists]
    trained, tested = np.zeros((2, len(samples.classes)), dtype=bool)
    for listed in lists.values():
        (tested if listed.is_test else trained)[listed.rows] = True
    names = few(list(lists))

    def report(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            first = samples.where(int(wrong.argmax()))
            samples.problems.append(f"{names}: {first} ({wrong.sum():,} in all) {cause}, {WITHOUT_LISTS}")

    if samples.is_test is not None and samples.is_test.any():
        report(np.where(samples.is_test, trained, tested), "is in the other side's folder; move it")
        return
    if trained.any():
        report(~trained & ~tested, "is in no list; add it to one")
    # In PACS a domain's test list is the whole domain, for when it is the target. That is no split.
    if tested.all() or not tested.any():
        samples.notes.append(f"The lists hold no test images apart from the training images: {names}.")
        return
    report(trained & tested, "is in both a training and a test list; keep it in one")
    samples.is_test = tested
    samples.notes.append(f"The split is that of the lists: {names}.")


def _read_list(samples: Samples, file: str) -> _Listed | None:
    """None unless its name says which side it lists, and it lists images."""
    folder, name = posixpath.split(file)
    sides = SPLITS & set(words_in(name))
    path = samples.root / file
    if not name.lower().endswith(".txt") or not sides or (sides & TEST and sides - TEST):
        return None
    if path.stat().st_size > limits.MAX_TABLE_BYTES:
        return None
    rows, labels, strangers = [], {}, []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        entry, label = line.strip(), ""
        if not is_image(entry) and (fields := PATH_AND_LABEL.fullmatch(entry)):
            entry, label = fields.groups()
        if (row := samples.finder.find(entry, folder)) is not None:
            rows.append(row)
            if label:
                labels[row] = label
        elif entry and not entry.startswith("#"):
            strangers.append(f"{file}, line {number}: {entry[:80]!r}")
    if len(rows) <= len(strangers):
        return None
    if strangers:
        samples.problems.append(
            f"{strangers[0]} ({len(strangers):,} in all) is none of the images; correct it, {WITHOUT_LISTS}"
        )
    if not name_same_groups([samples.classes[row] for row in labels], list(labels.values())):
        samples.problems.append(
            f"{file}: its labels are not those of the folders, whose names would be the classes; "
            f"list the images in samples.csv with the columns path, class and split, {WITHOUT_LISTS}"
        )
    return _Listed(bool(sides & TEST), rows)
