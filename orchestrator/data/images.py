"""Image files as the samples of a data set, and the check that they pass before training."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from rich.console import Console
from rich.progress import track

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest, file_digest
from orchestrator.data.decoding import read_image
from orchestrator.data.duplicates import on_both_sides
from orchestrator.data.memory import Findings, remembered, state_of

__all__ = ["ImageFiles", "read_image"]

CHECK_VERSION = 1  # raise it when decoding or the check changes, so that earlier checks no longer count
CHECK_SIDE = 32  # a JPEG decoded at a reduced scale is still read to its last byte
BATCH = 512


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """One file a sample. Nothing is read until it is asked for."""

    root: Path
    paths: Sequence[str]  # POSIX, relative to root or absolute
    boxes: NDArray[np.number] | None = None  # (N, 4) xmin, ymin, xmax, ymax; a NaN row is the whole image
    held_out: NDArray[np.bool_] | None = None  # rows that are tested on, and so may equal no other row
    row_numbers: Sequence[int] | None = None  # for messages, where they are not 1 to N
    listed_in: str = ""  # for messages: the table that has those rows

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, row: int, min_side: int | None = None) -> Image:
        try:
            return read_image(self.root / self.paths[row], self._box(row), min_side)
        except DataError as error:
            raise DataError(self.root, [f"{self._describe(row)}: {error.problems[0]}"]) from error

    def fingerprint(self) -> str:
        root = self.root.resolve()
        state = digest(CHECK_VERSION, self.boxes, self.held_out, state_of(root, self.paths))
        return digest(remembered(["images", str(root)], state, self._check)["identities"])

    def identity(self, row: int) -> int:
        """64 bits that are equal for rows with the same bytes and box."""
        return int(digest(file_digest(self.root / self.paths[row]), self._box(row)), 16)

    def _box(self, row: int) -> list[float] | None:
        if self.boxes is None or np.isnan(self.boxes[row]).all():
            return None
        return [float(edge) for edge in self.boxes[row]]

    def _describe(self, row: int) -> str:
        number = row + 1 if self.row_numbers is None else self.row_numbers[row]
        place = f"{self.listed_in} row {number}".strip()
        return f"{self.paths[row]} ({place})"

    def _check(self) -> Findings:
        identities = np.zeros(len(self), dtype=np.uint64)
        readable = np.ones(len(self), dtype=bool)
        problems = []
        for row, outcome in enumerate(_in_threads(self._inspect, len(self))):
            if isinstance(outcome, str):
                readable[row] = False
                problems.append(f"{self._describe(row)}: {outcome}")
            else:
                identities[row] = outcome
        if self.held_out is not None:
            problems += [
                f"{self._describe(tested)} is tested on, but is the same image as "
                f"{self._describe(trained)}, which is trained on; keep one of them"
                for trained, tested in on_both_sides(identities, self.held_out, readable)
            ]
        if problems:
            raise DataError(self.root, problems)
        return {"identities": identities}

    def _inspect(self, row: int) -> int | str:
        """The row's identity, or what is wrong with it."""
        try:
            read_image(self.root / self.paths[row], self._box(row), CHECK_SIDE)
        except DataError as error:
            return error.problems[0]
        return self.identity(row)


def _in_threads(inspect: Callable[[int], int | str], count: int) -> Iterator[int | str]:
    def outcomes() -> Iterator[int | str]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            # A future for every row at once would take a gigabyte for DomainNet.
            for start in range(0, count, BATCH):
                yield from pool.map(inspect, range(start, min(start + BATCH, count)))

    console = Console(stderr=True)
    if count > BATCH and console.is_terminal:
        return iter(track(outcomes(), "Checking images", total=count, console=console, transient=True))
    return outcomes()
