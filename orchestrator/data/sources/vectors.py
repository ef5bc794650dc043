"""Class vectors as the published layouts store them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError


def unit_rows(vectors: np.ndarray, classes: Sequence[str], file: Path) -> NDArray[np.float32]:
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
    problems = [
        f"the vector of class {name!r} " + ("is all zeros" if length == 0 else "has NaN or infinity")
        for name, length in zip(classes, lengths, strict=True)
        if length == 0 or not np.isfinite(length)
    ]
    if problems:
        raise DataError(file, problems)
    return np.ascontiguousarray(vectors / lengths[:, None], dtype=np.float32)
