"""The built-in data set: accented letters in four typefaces. Unseen classes are new combinations."""

import unicodedata
from collections import Counter

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from orchestrator.core.hashing import derive_seed, digest
from orchestrator.data.dataset import Dataset
from orchestrator.data.roles import Role
from orchestrator.data.sources import lettering

CODE_POINTS = range(0xC0, 0x180)  # Latin-1 and Latin Extended-A, which all four fonts cover
MIN_COMBINATIONS = 4  # a base letter or mark with fewer is left out
MIN_TRAIN_CLASSES = 3  # that keep each base letter and mark
HELD_OUT_CLASSES = 20  # for validation, and as many unseen
IMAGES_EACH, TEST_IMAGES_EACH = 10, 2  # a class and domain
NOTE = "Demo data: accented letters drawn on the spot. Its scores show that things work, and nothing more."


def read() -> Dataset:
    letters = _letters()
    domains = tuple(lettering.TYPEFACES)
    domain_ids, labels, copies = np.indices((len(domains), len(letters), IMAGES_EACH)).reshape(3, -1)
    return Dataset(
        name="demo",
        layout="built-in",
        classes=tuple(letters),
        vectors=_vectors(letters),
        roles=_roles(letters),
        labels=labels,
        is_test=copies < TEST_IMAGES_EACH,
        domain_ids=domain_ids,
        domains=domains,
        images=LetterImages(letters),
        notes=(NOTE,),
    )


class LetterImages:
    """Rows run through the domains, then the letters, then the jittered copies."""

    def __init__(self, letters: list[str]) -> None:
        self.letters = letters

    def __len__(self) -> int:
        return len(lettering.TYPEFACES) * len(self.letters) * IMAGES_EACH

    def open(self, row: int, min_side: int | None = None) -> Image:
        group, copy = divmod(int(row), IMAGES_EACH)
        domain, label = divmod(group, len(self.letters))
        letter, typeface = self.letters[label], list(lettering.TYPEFACES)[domain]
        return lettering.draw(letter, typeface, derive_seed("demo", letter, typeface, copy))

    def white_level(self) -> None:
        return None

    def fingerprint(self) -> str:
        return digest(self.letters, IMAGES_EACH, lettering.fingerprint())


def _parts(letter: str) -> str:
    """The base letter, in its case, followed by the marks."""
    return unicodedata.normalize("NFD", letter)


def _letters() -> list[str]:
    letters = [chr(point) for point in CODE_POINTS if len(_parts(chr(point))) == 2]
    while True:
        uses = Counter(part for letter in letters for part in _parts(letter))
        common = [letter for letter in letters if all(uses[p] >= MIN_COMBINATIONS for p in _parts(letter))]
        if common == letters:
            return letters
        letters = common


def _vectors(letters: list[str]) -> NDArray[np.float32]:
    described = [{*_parts(letter).lower(), unicodedata.category(letter)} for letter in letters]
    attributes = sorted(set().union(*described))
    vectors = np.array([[name in own for name in attributes] for own in described], dtype=np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _roles(letters: list[str]) -> NDArray[np.int64]:
    roles = np.full(len(letters), Role.TRAIN, dtype=np.int64)
    trained = Counter(part for letter in letters for part in _parts(letter))
    wanted = [Role.VAL, Role.TEST] * HELD_OUT_CLASSES
    for letter in sorted(letters, key=lambda letter: derive_seed("demo role", letter)):
        if wanted and all(trained[part] > MIN_TRAIN_CLASSES for part in _parts(letter)):
            roles[letters.index(letter)] = wanted.pop()
            trained.subtract(_parts(letter))
    return roles
