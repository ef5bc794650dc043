"""`features.npy`, `.npz` or `.pt`: one row a sample."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest
from orchestrator.data.arrays import blocks, blocks_of
from orchestrator.data.dataset import Features
from orchestrator.data.file_cache import Findings, remembered, state_of
from orchestrator.data.own.containers import read_arrays
from orchestrator.data.own.words import few
from orchestrator.data.settings import Settings

FEATURES = "features.npy"
CONTAINERS = ("features.npz", "features.pt", "features.pth")

Blocks = Callable[[], Iterator[np.ndarray]]


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    features: Features
    identities: NDArray[np.uint64]  # (N,) equal for equal rows
    finite: NDArray[np.bool_]  # (N,)
    other_arrays: dict[str, np.ndarray]  # in the same file, by names such as `features.npz:labels`


def find_features(root: Path, settings: Settings) -> Path | None:
    found = [
        name
        for name in (FEATURES, *CONTAINERS)
        if ((root / name).is_symlink() or (root / name).exists()) and not settings.ignores(name)
    ]
    if len(found) > 1 and FEATURES not in found:
        raise DataError(root, [f"it has {' and '.join(found)}; keep one of them"])
    return root / found[0] if found else None


def scan_features(path: Path, count: int, settings: Settings) -> FeatureFile:
    """`count` is the number of samples."""
    path = path.parent.resolve() / path.name
    state = _state(path)
    arrays = {"features": np.asarray(_open(path))} if path.name == FEATURES else read_arrays(path)
    matrix = arrays.pop(_name_of_matrix(path, arrays))
    others = {f"{path.name}:{name}": array for name, array in arrays.items()}
    others = {entry: array for entry, array in others.items() if not settings.ignores(entry)}
    if matrix.dtype.kind not in "fiub":
        raise _unusable(path, f"it holds {matrix.dtype}, not real numbers")
    if matrix.ndim != 2 or not matrix.size:
        raise _unusable(path, f"its shape is {matrix.shape}, not (samples, features)")
    if len(matrix) != count:
        hint = "; transpose it" if matrix.shape[1] == count else ""
        raise _unusable(path, f"it has {len(matrix):,} rows for {count:,} samples{hint}")
    read = partial(blocks, path) if path.name == FEATURES else partial(blocks_of, matrix)
    found = remembered(["features", str(path)], state, partial(_scan, read))
    features = Features(
        blocks=partial(_unchanged_blocks, path, state, read),
        width=matrix.shape[1],
        fingerprint=digest(found["identities"]),
        source=f"the data set's own {path.name}",
    )
    return FeatureFile(path, features, found["identities"], found["finite"], others)


def _name_of_matrix(path: Path, arrays: dict[str, np.ndarray]) -> str:
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if "features" in arrays or len(matrices) == 1:
        return "features" if "features" in arrays else matrices[0]
    found = few([f"{name} {array.shape}" for name, array in arrays.items()]) or "no array"
    raise _unusable(path, f"it has {found}; save one matrix of (samples, features), or name it 'features'")


def _state(path: Path) -> str:
    return state_of(path.parent, [path.name])


def _scan(read: Blocks) -> Findings:
    hashes, finite = [], []
    for block in map(_as_float32, read()):
        finite.append(np.isfinite(block).all(axis=1))
        hashes += [hashlib.sha256(row.data).digest()[:8] for row in block]
    return {"identities": np.frombuffer(b"".join(hashes), np.uint64), "finite": np.concatenate(finite)}


def _unusable(path: Path, cause: str) -> DataError:
    return DataError(path.parent, [f"{path.name}: {cause}"])


def _open(path: Path) -> np.memmap:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        cause = f"it is not a whole array of numbers as numpy.save writes it; pickles are not read ({error})"
        raise _unusable(path, cause) from error


def _as_float32(values: np.ndarray) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        converted = np.array(values, dtype=np.float32, order="C")
    converted += 0.0  # turns -0.0 into 0.0, so that equal rows have equal bytes
    return converted


def _unchanged_blocks(path: Path, state: str, read: Blocks) -> Iterator[NDArray[np.float32]]:
    """Other values would be stored under the fingerprint of those that were checked."""
    with suppress(OSError, ValueError):  # a file that is being saved again cannot be mapped
        for block in map(_as_float32, read()):
            if _state(path) != state:
                break
            yield block
        else:
            return
    raise _unusable(path, "it has changed or become unreadable since it was checked; run the command again")
