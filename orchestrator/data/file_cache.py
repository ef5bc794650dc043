"""Slow findings about a user's files, kept between commands for as long as the files stay as they are."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from orchestrator.core.hashing import digest
from orchestrator.core.store import StorageError, Store, cache_folder

# Quicker work is simply done again. A file's times are also too coarse to tell edits that close together.
SECONDS_WORTH_KEEPING = 0.5

Findings = dict[str, np.ndarray]


def state_of(root: Path, paths: Iterable[str]) -> str:
    """Changes when any of the files does, without reading one."""
    hasher = hashlib.sha256()
    for path in paths:
        try:
            # pathlib would triple the time that half a million files take.
            status = os.stat(os.path.join(root, path))  # noqa: PTH116, PTH118
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (OSError, ValueError):
            state = None
        hasher.update(ascii((path, state)).encode())
    return hasher.hexdigest()


def remembered(subject: object, state: str, find: Callable[[], Findings]) -> Findings:
    """`find()`, or what it gave last time if the `state` is the same. A subject has one entry."""
    store, name = Store(cache_folder()), f"findings/{digest(subject)}.safetensors"
    with suppress(StorageError, SafetensorError, KeyError):
        findings = load(store.read(name) or b"")
        if np.array_equal(findings.pop("seal"), _seal(state, findings)):
            return findings
    started = time.monotonic()
    findings = find()
    if time.monotonic() - started >= SECONDS_WORTH_KEEPING:
        with suppress(StorageError):  # a home that is full or read-only costs only time
            store.write(name, save({**findings, "seal": _seal(state, findings)}))
    return findings


def _seal(state: str, findings: Findings) -> np.ndarray:
    return np.array([int(digest(state, *(findings[key] for key in sorted(findings))), 16)], np.uint64)
