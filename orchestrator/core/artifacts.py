"""Results of stages, stored once under a key. An artifact exists when its manifest does."""

import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.core.hashing import digest
from orchestrator.core.metrics import Predictions
from orchestrator.core.store import Content, StorageError, Store, slug

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder.safetensors"
PREDICTIONS = "predictions.parquet"
SPLIT = "split.safetensors"
SAMPLE = "sample.safetensors"  # of the training features, to fit a classifier again for new classes
EXHIBITS = "exhibits.safetensors"  # samples for figures, which never run a model


def make_key(prefix: str, *parts: object) -> str:
    return f"{slug(prefix)}-{digest(*parts)}"


def tuned_features_key(key: str) -> str:
    """Of the features from the backbone that the stage with this key trained."""
    return make_key("features", key)


@dataclass(frozen=True)
class Artifact:
    store: Store
    key: str
    attempt: str
    files: dict[str, int]  # sizes
    info: dict[str, Any]

    def location(self, name: str) -> str:
        return f"artifacts/{self.key}/{self.attempt}/{name}"

    def path(self, name: str) -> Path:
        return self.store.local_path(self.location(name), self.files[name])

    def predictions(self) -> Predictions:
        table = pq.ParquetFile(self.path(PREDICTIONS)).read(use_threads=False)
        return Predictions(*(table[name].to_numpy() for name in ("confident", "unseen", "confidence")))


def predictions_file(predictions: Predictions, rows: np.ndarray) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"row": rows, **vars(predictions)}), sink)
    return sink.getvalue().to_pybytes()


def write_artifact(store: Store, key: str, files: Iterable[tuple[str, Content]], **info: Any) -> Artifact:
    """Two writers of one key use separate folders, so whichever manifest stands names whole files."""
    artifact = Artifact(store, key, uuid.uuid4().hex[:8], {}, info)
    try:
        for name, content in files:
            artifact.files[name] = store.write(artifact.location(name), content)
    except BaseException:
        with suppress(StorageError):  # the first error is the cause
            store.delete_folder(artifact.location("").rstrip("/"))
        raise
    _write_manifest(artifact)
    return artifact


def _write_manifest(artifact: Artifact) -> None:
    manifest = {"attempt": artifact.attempt, "files": artifact.files, "info": artifact.info}
    artifact.store.write_json(f"artifacts/{artifact.key}/{MANIFEST}", manifest)


def drop_files(artifact: Artifact, names: Sequence[str]) -> None:
    """The artifact stays whole without them, and a sweep that needs them computes it again."""
    _write_manifest(
        replace(artifact, files={n: size for n, size in artifact.files.items() if n not in names})
    )
    for name in artifact.files.keys() & names:
        artifact.store.delete(artifact.location(name))


def read_artifact(store: Store, key: str) -> Artifact | None:
    """What the manifest says, unchecked."""
    manifest = store.read_json(f"artifacts/{key}/{MANIFEST}")
    return None if manifest is None else Artifact(store, key, **manifest)


def find_artifact(store: Store, key: str, *, repair: bool = True) -> Artifact | None:
    """The finished artifact, if any. A damaged one is an error, and with `repair` is then forgotten."""
    artifact = read_artifact(store, key)
    if artifact is None:
        return None
    sizes = store.files(artifact.location("").rstrip("/"))
    for name, size in artifact.files.items():
        if sizes.get(name) == size:
            continue
        if not repair:
            return None
        store.delete(f"artifacts/{key}/{MANIFEST}")
        raise StorageError(
            f"{artifact.location(name)} in the workspace {store} is damaged: it has {sizes.get(name, 0)} "
            f"bytes of {size}. It has been set aside; run the same command again to recompute it."
        )
    return artifact


def open_artifact(store: Store, key: str) -> Artifact:
    artifact = find_artifact(store, key)
    if artifact is None:
        raise StorageError(
            f"{key} is missing from the workspace {store}. Every node must see the same workspace: "
            "use a shared folder or an s3:// address."
        )
    return artifact
