"""`features.npy`: one row a sample."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest
from orchestrator.data.dataset import Features

CHUNK_VALUES = 4_000_000


@dataclass(frozen=True)
class FeatureFile:
    features: Features
    identities: NDArray[np.uint64]  # (N,) equal for equal rows
    finite: NDArray[np.bool_]  # (N,)


def scan_features(path: Path, samples: int) -> FeatureFile:
    """Goes through the file once, a few rows at a time."""
    matrix = _open(path)
    if len(matrix) != samples:
        hint = "; transpose it" if matrix.shape[1] == samples else ""
        raise _unusable(path, f"it has {len(matrix):,} rows for {samples:,} samples{hint}")
    identities, finite = np.empty(samples, dtype=np.uint64), np.empty(samples, dtype=bool)
    step = max(CHUNK_VALUES // matrix.shape[1], 1)
    for start in range(0, samples, step):
        chunk = _as_float32(matrix[start : start + step])
        finite[start : start + step] = np.isfinite(chunk).all(axis=1)
        hashes = b"".join(hashlib.sha256(row.data).digest()[:8] for row in chunk)
        identities[start : start + step] = np.frombuffer(hashes, dtype=np.uint64)
    features = Features(
        load=partial(_load, path.resolve(), matrix.shape),
        width=matrix.shape[1],
        fingerprint=digest(identities),
        source=f"the data set's own {path.name}",
    )
    return FeatureFile(features, identities, finite)


def _unusable(path: Path, cause: str) -> DataError:
    return DataError(path.parent, [f"{path.name}: {cause}"])


def _open(path: Path) -> np.memmap:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        cause = f"it is not a whole array of numbers as numpy.save writes it; pickles are not read ({error})"
        raise _unusable(path, cause) from error
    if matrix.dtype.kind not in "fiub":
        raise _unusable(path, f"it holds {matrix.dtype}, not real numbers")
    if matrix.ndim != 2 or not matrix.size:
        raise _unusable(path, f"its shape is {matrix.shape}, not (samples, features)")
    return matrix


def _as_float32(values: np.ndarray) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        converted = np.array(values, dtype=np.float32, order="C")
    converted += 0.0  # turns -0.0 into 0.0, so that equal rows have equal bytes
    return converted


def _load(path: Path, shape: tuple[int, ...]) -> NDArray[np.float32]:
    values = _as_float32(_open(path))
    if values.shape != shape or not np.isfinite(values).all():
        raise _unusable(path, "it has changed since it was checked; run the command again")
    return values
