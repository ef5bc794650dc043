"""A split's features on the device, kept there between a worker's jobs."""

from collections import OrderedDict
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.core.artifacts import open_artifact
from orchestrator.core.machine import usable_cores, usable_memory
from orchestrator.core.store import Store
from orchestrator.data.arrays import blocks
from orchestrator.runner.inputs import load_split
from orchestrator.runner.jobs import FeatureSet
from orchestrator.runner.keys import FEATURES

SHARE_OF_MEMORY, MAX_TABLES = 0.25, 32

# The most recently used comes last.
resident: OrderedDict[tuple[Store, FeatureSet, str, torch.device, str], Tensor] = OrderedDict()


def rows_of(store: Store, features: FeatureSet) -> NDArray[np.int64]:
    if features.split is None:
        return np.arange(features.n_rows)
    split = load_split(store, features.split)
    return np.sort(np.concatenate([split.train_rows, split.eval_rows]))


def load_features(
    store: Store, features: FeatureSet, split_key: str, side: Literal["train", "eval"], device: torch.device
) -> Tensor:
    """Folds take turns on a worker, so it keeps the tables of as many as it has room for."""
    key = store, features, split_key, device, side
    if key not in resident:
        wanted = getattr(load_split(store, split_key), f"{side}_rows")
        room = _memory(device) * SHARE_OF_MEMORY - 4 * len(wanted) * features.width
        for other in [each for each in resident if each[:-1] != key[:-1]]:
            if len(resident) >= MAX_TABLES or sum(table.nbytes for table in resident.values()) > room:
                del resident[other]
        resident[key] = _read(store, features, wanted, device)
    resident.move_to_end(key)
    return resident[key]


def _memory(device: torch.device) -> int:
    """On CPUs every core may be a worker."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return usable_memory() // usable_cores()


def _read(store: Store, features: FeatureSet, wanted: NDArray[np.int64], device: torch.device) -> Tensor:
    parts, offsets = np.divmod(np.searchsorted(rows_of(store, features), wanted), features.part_rows)
    table, keys = torch.empty(len(wanted), features.width, device=device), features.parts
    # Rows rise, so each part fills one stretch.
    needed, starts, counts = np.unique(parts, return_index=True, return_counts=True)
    files = store.fetch_each(lambda key: open_artifact(store, key).path(FEATURES), (keys[n] for n in needed))
    for file, start, count in zip(files, starts, counts, strict=True):
        for block in blocks(file, offsets[start : start + count]):
            table[start : start + len(block)] = torch.from_numpy(block)
            start += len(block)
    return table
