"""The samples of either layout, and which of them are copies of each other."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.hashing import digest
from orchestrator.data.images import ImageFiles
from orchestrator.data.own.features import FeatureFile
from orchestrator.data.own.mentions import PathFinder, folded
from orchestrator.data.own.sheet import tidy
from orchestrator.data.settings import Settings

TAIL_BYTES = 2048


@dataclass
class Samples:
    """As listed, before they are matched to their classes. An empty name or path was already reported."""

    root: Path
    layout: str
    classes: list[str]
    domains: list[str] | None = None
    settings: Settings = field(default_factory=Settings)
    unread: list[str] = field(default_factory=list)  # files that could hold labels, splits or vectors
    unused_columns: dict[str, list[str]] = field(default_factory=dict)  # of the table
    is_test: NDArray[np.bool_] | None = None
    paths: list[str] | None = None
    boxes: NDArray[np.float64] | None = None
    features: FeatureFile | None = None
    known_by_features: bool = False  # so that the paths play no part in a draw
    no_images_because: str | None = None
    table: str = ""  # the file that lists them
    rows: list[int] | None = None  # each one's row there
    split_known: NDArray[np.bool_] | None = None  # False where the split was reported
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def given_split(self) -> NDArray[np.bool_] | None:
        """Whether each sample is in the test list, if the data has one."""
        return self.is_test if self.is_test is not None and self.is_test.any() else None

    @property
    def other_arrays(self) -> dict[str, np.ndarray]:
        return self.features.other_arrays if self.features else {}

    def has_classes_only_in_test(self) -> bool:
        if self.given_split is None:
            return False
        return bool(set(self.classes).difference(compress(self.classes, (~self.given_split).tolist())))

    def where(self, index: int) -> str:
        if self.rows is not None:
            return f"{self.table} row {self.rows[index]}"
        return self.paths[index] if self.paths else f"sample {index + 1}"

    def images(
        self, held_out: NDArray[np.bool_] | None, only: NDArray[np.int64] | None = None
    ) -> ImageFiles | None:
        if self.paths is None or self.no_images_because:
            return None
        chosen = np.arange(len(self.paths)) if only is None else only
        return ImageFiles(
            self.root,
            [self.paths[index] for index in chosen],
            None if self.boxes is None else self.boxes[chosen],
            None if held_out is None else held_out[chosen],
            None if self.rows is None else [self.rows[index] for index in chosen],
            self.table,
            self.settings.white_level,
        )

    @cached_property
    def finder(self) -> PathFinder:
        return PathFinder(self.paths or [])

    @property
    def identifying_features(self) -> FeatureFile | None:
        """The features, if a saved split knows the samples by them."""
        return self.features if self.paths is None or self.known_by_features else None

    @cached_property
    def common_folder(self) -> str:
        """The folder that all paths start with, as `images/`, or nothing."""
        start = "" if self.identifying_features else os.path.commonprefix(self._inner_paths)  # noqa: RUF071
        return start[: start.rfind("/") + 1]

    @cached_property
    def _inner_paths(self) -> list[str]:
        inside = folded(f"{self.root}/")
        return [path.removeprefix(inside) for path in self.finder.folded_paths]

    def keys(self, folder: str) -> NDArray[np.uint64]:
        """What a saved split knows a sample by: its features, or its box and its path.

        The path is the one that it would have with `folder` as the common folder.
        """
        if self.identifying_features:
            return self.identifying_features.identities
        names = [folder + path.removeprefix(self.common_folder) for path in self._inner_paths] or self.classes
        if self.boxes is not None:
            names = [name + self._box(index) for index, name in enumerate(names)]
        hashes = (
            hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest() for name in names
        )
        return np.frombuffer(b"".join(hashes), "<u8")

    def listing(self, count: int) -> str:
        """A digest of the classes and domains of the leading rows."""
        return digest(self.classes[:count], (self.domains or [])[:count])

    def listed_identities(self, spelling: Callable[[str], str] = str) -> NDArray[np.uint64] | None:
        """Equal for rows that name the same file and box."""
        if self.paths is None:
            return None
        # These equal `digest(path, box)`, on which every draw depends, and take half of its time.
        texts = (
            f'{json.dumps(spelling(path))}\0"{self._box(index)}"\0' for index, path in enumerate(self.paths)
        )
        hashes = b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts)
        return np.frombuffer(hashes, ">u8").astype(np.uint64)

    def lots(self) -> NDArray[np.uint64]:
        """A random number a sample, which copies share and the order of rows does not affect."""
        if self.features and self.known_by_features:
            return self.features.identities
        listed = self.listed_identities(lambda path: tidy(path).casefold())
        kinds = [] if listed is None else [listed]
        if self.features:
            kinds.append(self.features.identities)
        if images := self.images(None):
            kinds.append(self._content_groups(images))
        if not kinds:  # a table with neither paths nor features, which was reported
            return np.arange(len(self.classes), dtype=np.uint64)
        lots = kinds[0]
        groupings = [np.unique(kind, return_inverse=True)[1] for kind in kinds]
        while True:  # a copy of a copy is a copy, even if one is by features and the other by image
            before = lots
            for groups in groupings:
                lowest = np.full(len(lots), np.iinfo(np.uint64).max, dtype=np.uint64)
                np.minimum.at(lowest, groups, lots)
                lots = lowest[groups]
            if (lots == before).all():
                return lots

    def _box(self, index: int) -> str:
        return (
            "" if self.boxes is None or np.isnan(self.boxes[index]).all() else str(self.boxes[index].tolist())
        )

    def _content_groups(self, images: ImageFiles) -> NDArray[np.uint64]:
        """Each row's first copy. Cheap tests come first, so that few files are read whole."""

        def size(index: int) -> int:
            return os.stat(os.path.join(self.root, images.paths[index])).st_size  # noqa: PTH116, PTH118

        def tail(index: int) -> int:
            with (self.root / images.paths[index]).open("rb") as file:
                file.seek(max(size(index) - TAIL_BYTES, 0))
                return hash(file.read(TAIL_BYTES))

        suspects = _alike(list(range(len(images))), lambda index: size(index) or None)
        for test in (tail, images.identity):
            suspects = _alike(list(suspects), test)
        groups = np.arange(len(images), dtype=np.uint64)
        first: dict[Hashable, int] = {}
        for index, identity in suspects.items():
            groups[index] = first.setdefault(identity, index)
        return groups


def _alike(indices: list[int], test: Callable[[int], Hashable]) -> dict[int, Hashable]:
    """The rows that share the test's result with another."""
    results = {}
    for index in indices:
        try:
            results[index] = test(index)
        except (OSError, ValueError):
            continue  # the image check reports it
    counts = Counter(results.values())
    return {index: result for index, result in results.items() if result is not None and counts[result] > 1}
