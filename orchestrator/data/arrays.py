"""Matrices in NumPy's file format, a block of rows at a time, so that memory never holds a whole one."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

BLOCK_VALUES = 4_000_000


def blocks(path: Path, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """All rows, or those named, in order."""
    count, width = np.lib.format.open_memmap(path, mode="r").shape
    step = max(BLOCK_VALUES // width, 1)
    for start in range(0, count if rows is None else len(rows), step):
        # Mapped anew, since the pages of a mapping count as ours until it is closed.
        matrix = np.lib.format.open_memmap(path, mode="r")
        yield matrix[start : start + step] if rows is None else matrix[rows[start : start + step]]


def blocks_of(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The same for a matrix that is already in memory."""
    step = max(BLOCK_VALUES // matrix.shape[1], 1)
    return (matrix[start : start + step] for start in range(0, len(matrix), step))


def array_file(shape: tuple[int, ...], parts: Iterable[np.ndarray]) -> Iterator[bytes]:
    """The pieces of a float32 file whose rows are those of `parts`."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    yield header.getvalue()
    for part in parts:
        yield part.astype("<f4", copy=False).tobytes()
