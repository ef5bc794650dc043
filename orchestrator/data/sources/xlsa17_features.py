"""The features in res101.mat, and what can be said about where they came from.

No checksum of the official files is published, and fine-tuned features of the same shape circulate under the
same name. So features are official only while they match the receipt of a download from the authors' address.
"""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest, file_digest
from orchestrator.data.dataset import Features
from orchestrator.data.sources.matlab import MatFile

RESNET_WIDTH = 2048
RECEIPT = "res101.official"


def write_receipts(tree: Path) -> None:
    """Record the features of an xlsa17 tree that has just come from the authors' address."""
    for file in tree.glob("data/*/res101.mat"):
        file.with_name(RECEIPT).write_text(file_digest(file))


def describe_features(samples: MatFile, rows: NDArray[np.int64], n_rows: int, complete: bool) -> Features:
    """`complete` says that the classes and splits are a published benchmark's."""
    shape = samples.shapes["features"]
    if len(shape) != 2 or n_rows not in shape:
        raise samples.error(
            f"features has the shape {shape}, but needs a row or a column for each of {n_rows:,} labels"
        )
    width = shape[0] if shape[1] == n_rows else shape[1]
    content = file_digest(samples.path)
    receipt = samples.path.with_name(RECEIPT)
    published_shape = complete and width == RESNET_WIDTH
    official = published_shape and receipt.is_file() and receipt.read_bytes() == content.encode()
    if official:
        source = "official xlsa17 ResNet-101 features, as downloaded from the authors"
    elif published_shape:
        source = f"res101.mat of unverified origin, with the published shape ({RESNET_WIDTH:,} wide)"
    else:
        source = f"the data set's own res101.mat ({width:,} wide), not the published features of a benchmark"
    return Features(partial(_load, samples, rows, n_rows), width, digest(content, rows), source, official)


def _load(samples: MatFile, rows: NDArray[np.int64], n_rows: int) -> list[NDArray[np.float32]]:
    matrix = samples.matrix("features")
    by_sample = matrix.T if matrix.shape[1] == n_rows else matrix
    with np.errstate(over="ignore"):  # an overflow is reported below, with its row
        features = np.ascontiguousarray(by_sample.astype(np.float32)[rows])
    broken = rows[~np.isfinite(features).all(axis=1)]
    if len(broken):
        raise DataError(samples.path, [f"sample {row + 1} has NaN or infinite features" for row in broken])
    return [features]
