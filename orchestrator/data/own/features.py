"""`features.npy`: one row a sample."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest
from orchestrator.data.arrays import blocks
from orchestrator.data.dataset import Features
from orchestrator.data.memory import Findings, remembered, state_of


@dataclass(frozen=True)
class FeatureFile:
    features: Features
    identities: NDArray[np.uint64]  # (N,) equal for equal rows
    finite: NDArray[np.bool_]  # (N,)


def scan_features(path: Path, samples: int) -> FeatureFile:
    matrix = _open(path)
    if len(matrix) != samples:
        hint = "; transpose it" if matrix.shape[1] == samples else ""
        raise _unusable(path, f"it has {len(matrix):,} rows for {samples:,} samples{hint}")
    path = path.parent.resolve() / path.name
    state = _state(path)
    found = remembered(["features", str(path)], state, partial(_scan, path))
    features = Features(
        blocks=partial(_unchanged_blocks, path, state),
        width=matrix.shape[1],
        fingerprint=digest(found["identities"]),
        source=f"the data set's own {path.name}",
    )
    return FeatureFile(features, **found)


def _state(path: Path) -> str:
    return state_of(path.parent, [path.name])


def _scan(path: Path) -> Findings:
    hashes, finite = [], []
    for block in map(_as_float32, blocks(path)):
        finite.append(np.isfinite(block).all(axis=1))
        hashes += [hashlib.sha256(row.data).digest()[:8] for row in block]
    return {"identities": np.frombuffer(b"".join(hashes), np.uint64), "finite": np.concatenate(finite)}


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


def _unchanged_blocks(path: Path, state: str) -> Iterator[NDArray[np.float32]]:
    """Other values would be stored under the fingerprint of those that were checked."""
    with suppress(OSError, ValueError):  # a file that is being saved again cannot be mapped
        for block in map(_as_float32, blocks(path)):
            if _state(path) != state:
                break
            yield block
        else:
            return
    raise _unusable(path, "it has changed or become unreadable since it was checked; run the command again")
