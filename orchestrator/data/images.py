"""Image files as the samples of a data set, and the check that they pass before training."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from rich.console import Console
from rich.progress import track

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest, file_digest
from orchestrator.core.machine import usable_cores
from orchestrator.data.decoding import decode_image, read_image
from orchestrator.data.depth import FULL_RANGE, Levels, choose_white_level
from orchestrator.data.duplicates import on_both_sides
from orchestrator.data.file_cache import Findings, remembered, state_of

__all__ = ["ImageFiles", "read_image"]

CHECK_VERSION = 2  # raise it when decoding or the check changes, so that earlier checks no longer count
CHECK_SIDE = 32  # a JPEG decoded at a reduced scale is still read to its last byte
BATCH = 512

# A row's identity with its levels if it has more than 8 bits, or what is wrong with it.
JobResult = tuple[int, Levels | None] | str


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """One file a sample. Nothing is read until it is asked for."""

    root: Path
    paths: Sequence[str]  # POSIX, relative to root or absolute
    boxes: NDArray[np.number] | None = None  # (N, 4) xmin, ymin, xmax, ymax; a NaN row is the whole image
    held_out: NDArray[np.bool_] | None = None  # rows that are tested on, and so may equal no other row
    row_numbers: Sequence[int] | None = None  # for messages, where they are not 1 to N
    listed_in: str = ""  # for messages: the table that has those rows
    stated_white_level: float | None = None
    _last_check: Findings = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, row: int, min_side: int | None = None) -> Image:
        path = self.root / self.paths[row]
        try:
            return decode_image(path, self._box(row), min_side, lambda _: self.white_level() or FULL_RANGE)
        except DataError as error:
            if error.where != path:  # the check of all images failed
                raise
            raise DataError(self.root, [f"{self._describe(row)}: {error.problems[0]}"]) from error

    def fingerprint(self) -> str:
        root = self.root.resolve()
        state = digest(
            CHECK_VERSION, self.boxes, self.held_out, self.stated_white_level, state_of(root, self.paths)
        )
        self._last_check.update(remembered(["images", str(root)], state, self._check))
        identities, white_level = self._last_check["identities"], self.white_level()
        return digest(identities) if white_level in (None, FULL_RANGE) else digest(identities, white_level)

    def white_level(self) -> float | None:
        if not self._last_check:
            self.fingerprint()
        return float(self._last_check["white_level"][0]) or None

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
        problems, deep = [], {}
        for row, outcome in enumerate(_in_threads(self._inspect, len(self))):
            if isinstance(outcome, str):
                readable[row] = False
                problems.append(f"{self._describe(row)}: {outcome}")
            else:
                identities[row], levels = outcome
                if levels:
                    deep[self._describe(row)] = levels
        white_level, unclear = choose_white_level(deep, self.stated_white_level) if deep else (0.0, [])
        problems += unclear
        if self.held_out is not None:
            problems += [
                f"{self._describe(tested)} is tested on, but is the same image as "
                f"{self._describe(trained)}, which is trained on; keep one of them"
                for trained, tested in on_both_sides(identities, self.held_out, readable)
            ]
        if problems:
            raise DataError(self.root, problems)
        return {"identities": identities, "white_level": np.array([white_level])}

    def _inspect(self, row: int) -> JobResult:
        found: Levels | None = None

        def note(levels: Levels) -> float:
            nonlocal found
            found = levels
            return FULL_RANGE

        try:
            decode_image(self.root / self.paths[row], self._box(row), CHECK_SIDE, note)
        except DataError as error:
            return error.problems[0]
        return self.identity(row), found


def _in_threads(inspect: Callable[[int], JobResult], count: int) -> Iterator[JobResult]:
    def outcomes() -> Iterator[JobResult]:
        with ThreadPoolExecutor(min(usable_cores(), 16)) as pool:
            # A future for every row at once would take a gigabyte for DomainNet.
            for start in range(0, count, BATCH):
                yield from pool.map(inspect, range(start, min(start + BATCH, count)))

    console = Console(stderr=True)
    if count > BATCH and console.is_terminal:
        return iter(track(outcomes(), "Checking images", total=count, console=console, transient=True))
    return outcomes()
