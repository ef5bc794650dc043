"""Drawn roles and splits, kept in the workspace so that a growing data set does not move them."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from orchestrator.core.artifacts import make_key
from orchestrator.core.hashing import digest
from orchestrator.core.store import MARKER, StorageError, Store, slug
from orchestrator.data.roles import Role

FOLDER = "splits"


class Side(IntEnum):
    NOT_DRAWN = -1  # the sample is new, or its side follows from the data
    TRAIN = 0
    TEST = 1


@dataclass(frozen=True, eq=False)
class SavedSplit:
    """Every class and sample that one data set has had. Those that were removed may come back."""

    file: str  # in the workspace
    root: str  # the folder where the data was last seen
    contents: str = ""  # a digest of the classes and samples that it then had
    roles: Mapping[str, Role] = field(default_factory=dict)
    keys: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    sides: NDArray[np.int8] = field(default_factory=lambda: np.empty(0, np.int8))  # of Side
    # For samples that are known only by their features: a digest of their table, and each row's side.
    listing: str = ""
    row_sides: tuple[int, ...] = ()
    folder: str = ""  # that all paths started with
    redrawn: bool = False  # whether a draw once took the place of one that shared no sample with the data

    def shared_with(self, keys: NDArray[np.uint64]) -> int:
        return int(np.count_nonzero(self._look_up(keys)[1]))

    def _look_up(self, keys: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Where each key would be, and whether it is there."""
        places = np.searchsorted(self.keys, keys)
        return places, (places < len(self.keys)) & (np.append(self.keys, np.uint64(0))[places] == keys)

    def sides_of(self, keys: NDArray[np.uint64]) -> NDArray[np.int8]:
        places, known = self._look_up(keys)
        sides = np.full(len(keys), Side.NOT_DRAWN, np.int8)
        sides[known] = self.sides[places[known]]
        return sides

    def renamed(self, old: NDArray[np.uint64], new: NDArray[np.uint64]) -> "SavedSplit":
        """With the `new` key for each sample that it knows by the `old` one."""
        known, others = self._look_up(old)[1], ~np.isin(self.keys, old)
        keys, first = np.unique(np.concatenate([new[known], self.keys[others]]), return_index=True)
        sides = np.concatenate([self.sides_of(old)[known], self.sides[others]])
        return replace(self, keys=keys, sides=sides[first])

    def extended(
        self, roles: Mapping[str, Role], keys: NDArray[np.uint64], sides: NDArray[np.int8]
    ) -> "SavedSplit":
        """With the data set's present classes and samples."""
        sides = np.where(sides == Side.NOT_DRAWN, self.sides_of(keys), sides)
        all_keys, first = np.unique(np.concatenate([keys, self.keys]), return_index=True)
        return replace(
            self,
            contents=_contents(list(roles), keys),
            roles={**self.roles, **roles},
            keys=all_keys,
            sides=np.concatenate([sides, self.sides])[first],
        )

    def save(self, store: Store) -> None:
        roles = {name: role.name.lower() for name, role in sorted(self.roles.items())}
        more = {
            "listing": self.listing,
            "row_sides": self.row_sides,
            "folder": self.folder,
            "redrawn": self.redrawn,
        }
        about = json.dumps({"root": self.root, "contents": self.contents, "roles": roles, **more})
        sink = pa.BufferOutputStream()
        table = pa.table({"key": self.keys, "side": self.sides}, metadata={"split": about})
        pq.write_table(table, sink, use_dictionary=False, write_page_checksum=True)
        content = sink.getvalue().to_pybytes()
        if store.read(self.file) != content:
            store.create()
            store.write(self.file, content)


def find_split(
    store: Store | None,
    root: Path,
    classes: Sequence[str],
    folder: str,
    keys_under: Callable[[str], NDArray[np.uint64]],
) -> SavedSplit:
    """The split that was saved for this data, or an empty one. A folder's name plays no part.

    In order of preference, it is that of the same folder, of a folder that is gone and held mostly the
    same samples (the data was moved), or of another folder with the very same samples (a copy).

    All paths start with `folder`. `keys_under` gives the keys that they would have under any such folder.
    """
    keys = keys_under(folder)
    contents = _contents(classes, keys)
    new = SavedSplit(f"{FOLDER}/{slug(root.name)}-{digest(str(root), contents)[:8]}.parquet", str(root))
    here, moved, copied = [], [], []
    for found in _all_saved(store) if store else ():
        saved = _following_move(found, folder, keys_under)
        samples = saved.shared_with(keys)
        same_classes = _mostly_shared(len(saved.roles.keys() & set(classes)), len(saved.roles), len(classes))
        if saved.root == str(root):
            if samples or same_classes:
                here.append((samples, saved))
        elif not os.path.exists(saved.root):  # noqa: PTH110  # pathlib raises where access is denied
            if same_classes and _mostly_shared(samples, len(saved.keys), len(keys)):
                moved.append((samples, replace(saved, root=new.root)))
        elif saved.contents == contents:
            copied.append((samples, replace(saved, file=new.file, root=new.root)))
    return max(here or moved or copied or [(0, new)], key=lambda match: match[0])[1]


def _following_move(
    saved: SavedSplit, folder: str, keys_under: Callable[[str], NDArray[np.uint64]]
) -> SavedSplit:
    """The common folder also changes when images are added beside it, and then no path has moved."""
    if saved.folder == folder:
        return saved
    old, new = keys_under(saved.folder), keys_under(folder)
    return saved.renamed(old, new) if saved.shared_with(old) > saved.shared_with(new) else saved


def has_split(store: Store, root: Path) -> bool:
    return any(saved.root == str(root) for saved in _all_saved(store))


def sides_by_row(
    store: Store, root: Path, listing: Callable[[int], str], count: int, features: str
) -> NDArray[np.int8] | None:
    """The sides that were drawn for the table's leading rows beside other features, such as rescaled ones.

    The table has `count` rows, and `listing` gives the digest of any number of them.
    A workspace that already has results on these `features` (a fingerprint) keeps the draw behind them.
    """
    if store.folders(f"artifacts/{make_key('features', features)}"):
        return None
    twins = [
        saved
        for saved in _all_saved(store)
        if 0 < len(saved.row_sides) <= count and saved.listing == listing(len(saved.row_sides))
    ]
    if not twins:
        return None
    leading = max(twins, key=lambda saved: (saved.root == str(root), len(saved.row_sides))).row_sides
    sides = np.full(count, Side.NOT_DRAWN, np.int8)
    sides[: len(leading)] = leading
    return sides


def _mostly_shared(shared: int, before: int, now: int) -> bool:
    return 2 * shared > min(before, now)


def _contents(classes: Sequence[str], keys: NDArray[np.uint64]) -> str:
    return digest(sorted(classes), np.sort(keys))


def _all_saved(store: Store) -> Iterator[SavedSplit]:
    if store.size(MARKER) is None:
        return
    for file in (f"{FOLDER}/{name}" for name in store.files(FOLDER) if name.endswith(".parquet")):
        content = pa.BufferReader(store.read(file) or b"")
        try:
            table = pq.ParquetFile(content, page_checksum_verification=True).read()
            about = json.loads(table.schema.metadata[b"split"])
            roles = {name: Role[role.upper()] for name, role in about["roles"].items()}
            keys, sides = table["key"].to_numpy(), table["side"].to_numpy()
            rows = about["listing"], tuple(about["row_sides"])
            history = about.get("folder", ""), about.get("redrawn", False)
            yield SavedSplit(file, about["root"], about["contents"], roles, keys, sides, *rows, *history)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise StorageError(
                f"The saved split {file} in the workspace {store} is damaged. Restore it, or delete it to "
                "draw again, which gives another split if the data has changed since the first draw."
            ) from None
