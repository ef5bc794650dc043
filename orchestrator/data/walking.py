"""The files in a data set's folder, without what systems and this program's own commands leave there."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from orchestrator.core.store import MARKER
from orchestrator.data.decoding import SUFFIXES
from orchestrator.data.own.sheet import tidy
from orchestrator.data.settings import Settings

# These count as samples too, so that the image check reports them and none is dropped unnoticed.
UNSUPPORTED = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dng", ".cr2", ".nef"})
SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
MAX_DEPTH = 5  # also ends a loop of links

Parts = tuple[str, ...]


def suffix_of(name: str) -> str:
    """Faster than pathlib, which matters for half a million files."""
    return "." + name.rpartition(".")[2].lower()


def is_image(name: str) -> bool:
    suffix = suffix_of(name)
    return suffix in SUFFIXES or suffix in UNSUPPORTED


def walk(folder: str, settings: Settings, problems: list[str], above: Parts = ()) -> Iterator[Parts]:
    """Every file by name, and every empty folder with a last part of ""."""
    try:
        entries = _entries(folder, settings, above)
    except OSError as error:
        problems.append(f"{'/'.join(above) or folder}: the folder cannot be read ({error.strerror})")
        return
    if not entries:
        yield (*above, "")
    for entry in sorted(entries, key=lambda entry: (tidy(entry.name), entry.name)):
        parts = (*above, entry.name)
        if entry.is_symlink() and not Path(entry.path).exists():
            problems.append(f"{'/'.join(parts)}: it is a link to something that is missing")
        elif not entry.is_dir():
            yield parts
        elif _is_own_output(entry.path):
            continue
        elif len(parts) <= MAX_DEPTH:
            yield from walk(entry.path, settings, problems, parts)
        else:
            problems.append(f"{'/'.join(parts)}: the folders are nested more than {MAX_DEPTH} deep")


def subfolders(folder: Path, settings: Settings) -> list[Path]:
    entries = _entries(str(folder), settings, ())
    return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not _is_own_output(entry.path))


def files_near_top(folder: Path, settings: Settings, suffixes: Container[str]) -> list[str]:
    """The files with these suffixes in the folder and one level down, by relative path."""
    readable = [inner for inner in subfolders(folder, settings) if os.access(inner, os.R_OK)]
    return sorted(
        "/".join((*above, entry.name))
        for above in [(), *((inner.name,) for inner in readable)]
        for entry in _entries(str(folder.joinpath(*above)), settings, above)
        if suffix_of(entry.name) in suffixes and entry.is_file()
    )


def _entries(folder: str, settings: Settings, above: Parts) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if entry.name[0] != "." and entry.name.lower() not in SYSTEM_FILES]
    if settings.ignore:
        return [entry for entry in entries if not settings.ignores("/".join((*above, entry.name)))]
    return entries


def _is_own_output(folder: str) -> bool:
    """A workspace or a report. Both hold figures, which would pass for samples."""

    def holds(name: str) -> bool:
        return os.path.isfile(f"{folder}/{name}")  # noqa: PTH113

    return holds(MARKER) or (holds("report.html") and (holds("report.md") or holds("report.tex")))
