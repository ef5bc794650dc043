"""What this process may use of its machine: cores, memory and a place for caches."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from orchestrator.core.allocation import given_cores, given_memory
from orchestrator.core.errors import UserError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if a container's or job's CPU quota says so."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if given := given_cores():  # not every cluster enforces it
        limits.append(given)
    for folder in _cgroup_folders("cpu"):
        match _numbers(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(quota // period)
    return max(min(limits), 1)


def usable_memory() -> int:
    """The machine's memory in bytes, or a container's or job's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    if given := given_memory():
        limits.append(given)
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limits)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's control groups, of version 1 and 2, and all above them, whose limits bind it too."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top = CGROUPS
        elif controller in controllers.split(","):
            top = CGROUPS / controller
        else:
            continue
        # A container may be told the host's name for its group, while it sees only the end of that path.
        names = [name for name in PurePosixPath(group).parts if name not in ("/", "..")]
        while names and not os.path.isdir(top.joinpath(*names)):  # noqa: PTH112 - pathlib's can raise
            del names[0]
        for depth in range(len(names) + 1):
            yield top.joinpath(*names[:depth])


def _numbers(*files: Path) -> list[int]:
    """The whole numbers in those of the files that exist. "max" and -1 mean no limit, and are left out."""
    return [int(word) for file in files for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


def stand_in_for_home() -> None:
    """If the home folder is missing or read-only, send caches to a folder among the temporary files.

    Libraries read these variables when they are imported, so call it first. A user's own values stay.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 - pathlib raises for a user without a home
    if os.access(home, os.R_OK | os.W_OK | os.X_OK):
        return
    stand_in = _private_temporary_folder()
    if not os.access(home, os.R_OK | os.X_OK):
        os.environ["HOME"] = str(stand_in)
        return
    downloads = home / ".cache/huggingface"
    if "XDG_CACHE_HOME" not in os.environ and os.access(downloads, os.R_OK):
        os.environ.setdefault("HF_HOME", str(downloads))  # a compute node reads what a login node fetched
    os.environ.setdefault("XDG_CACHE_HOME", str(stand_in / ".cache"))
    os.environ.setdefault("MPLCONFIGDIR", str(stand_in / "matplotlib"))


def _private_temporary_folder() -> Path:
    """The same folder for each of a user's commands, so that its caches are used again."""
    advice = "Set HOME to a folder that you can write to."
    try:
        folder = Path(tempfile.gettempdir(), f"zsl-orchestrator-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UserError(f"Neither the home nor a temporary folder is writable: {error}. {advice}") from None
    if folder.lstat().st_uid != os.getuid():
        raise UserError(f"The home folder is not writable, and {folder} belongs to someone else. {advice}")
    return folder
