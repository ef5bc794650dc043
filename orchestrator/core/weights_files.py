"""Files of weights or vectors that a user's stage names, and whose contents so decide its result."""

import os
from functools import cache
from pathlib import Path

from orchestrator.core.hashing import file_digest

SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npy", ".npz", ".mat", ".pkl", ".onnx")


def weights_digest(name: object, *folders: Path) -> str | None:
    """The digest of the file that `name` names, from the current folder or one of these, if there is one."""
    if not isinstance(name, str | Path) or not str(name).lower().endswith(SUFFIXES):
        return None
    for folder in (Path(), *folders):
        file = folder / os.path.expanduser(name)  # noqa: PTH111 - pathlib raises for an unknown user
        if os.path.isfile(file):  # noqa: PTH113 - pathlib raises for text that is too long to be a path
            status = file.stat()
            return _digest(file.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


@cache
def _digest(file: Path, *state: int) -> str:
    return file_digest(file)
