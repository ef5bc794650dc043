"""A user's own data in plain folders: `class/image` or `domain/class/image`, with or without splits."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orchestrator.core.errors import DataError
from orchestrator.data.dataset import Dataset
from orchestrator.data.decoding import SUFFIXES
from orchestrator.data.own.assemble import assemble
from orchestrator.data.own.samples import Samples
from orchestrator.data.own.sheet import tables_named, tidy

# These count as samples too, so that the image check reports them and none is dropped unnoticed.
UNSUPPORTED = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".dng", ".cr2", ".nef"})
SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
TRAIN, TEST = {"train", "training"}, {"test", "testing"}
VALIDATION = {"val", "valid", "validation"}
SPLITS = TRAIN | TEST | VALIDATION
MAX_DEPTH = 5  # also ends a loop of links
SHAPES = "use class/image or domain/class/image, inside train/ and test/ if the data is split"

Parts = tuple[str, ...]


def recognises(path: Path) -> bool:
    if not path.is_dir() or tables_named(path, "samples"):
        return False
    return any(len(parts) > 1 and _is_image(parts) for parts in _walk(str(path), (), []))


def read(path: Path) -> Dataset:
    root = path.resolve()
    problems: list[str] = []
    found = list(_walk(str(root), (), problems))
    images = [parts for parts in found if _is_image(parts)]
    depths = Counter(len(parts) for parts in images if len(parts) > 1)
    if not depths:
        raise DataError(root, [*problems, f"it has no images in folders; {SHAPES}"])
    depth = depths.most_common(1)[0][0]
    problems += [
        f"{'/'.join(parts)}: it is {len(parts) - 1} folders deep, but most images are {depth - 1}; move it"
        for parts in images
        if len(parts) != depth
    ]
    images = [parts for parts in images if len(parts) == depth]
    samples = Samples(root, "folders", [], paths=["/".join(parts) for parts in images], problems=problems)
    _name_levels(samples, [[tidy(parts[level]) for parts in images] for level in range(depth - 1)])

    others = [
        parts for parts in found if not _is_image(parts) and (len(parts) > 1 or "features.npy" in parts)
    ]
    if others:
        listed = ", ".join("/".join(parts) for parts in others[:5]) + (", ..." if len(others) > 5 else "")
        samples.notes.append(f"Left out, being no images ({len(others)}): {listed}")
    return assemble(samples)


def image_files(folder: Path) -> list[Path]:
    """Every image below `folder`, by name."""
    problems: list[str] = []
    found = [folder.joinpath(*parts) for parts in _walk(str(folder), (), problems) if _is_image(parts)]
    if problems:
        raise DataError(folder, problems)
    return found


def _walk(folder: str, above: Parts, problems: list[str]) -> Iterator[Parts]:
    """Every file by name, and every empty folder with a last part of ""."""
    try:
        with os.scandir(folder) as scan:
            entries = [
                entry for entry in scan if entry.name[0] != "." and entry.name.lower() not in SYSTEM_FILES
            ]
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
        elif len(parts) <= MAX_DEPTH:
            yield from _walk(entry.path, parts, problems)
        else:
            problems.append(f"{'/'.join(parts)}: the folders are nested too deeply; {SHAPES}")


def _is_image(parts: Parts) -> bool:
    suffix = "." + parts[-1].rpartition(".")[2].lower()
    return suffix in SUFFIXES or suffix in UNSUPPORTED


def _name_levels(samples: Samples, levels: list[list[str]]) -> None:
    """Decides which level of folders holds the splits, which the domains and which the classes."""
    names = [{name.lower() for name in set(level)} for level in levels]
    if splits := [position for position, own in enumerate(names) if own <= SPLITS]:
        samples.is_test = np.array([side.lower() in TEST for side in levels.pop(splits[0])])
        if names[splits[0]] & VALIDATION:
            samples.notes.append(
                "The validation folder joined the training images, which validation comes from."
            )
    # Among the classes, in the last level, a train is a vehicle.
    elif mixed := [own for own in names[:-1] if own & SPLITS]:
        cause = f"the folders {', '.join(sorted(mixed[0]))} mix splits with other names; {SHAPES}"
        raise DataError(samples.root, [*samples.problems, cause])
    # A folder that holds everything, such as images/, says nothing.
    levels = [level for level in levels[:-1] if len(set(level)) > 1] + levels[-1:]
    if len(levels) not in (1, 2):
        example = samples.paths[0] if samples.paths else ""
        raise DataError(samples.root, [*samples.problems, f"{example}: its class is unclear; {SHAPES}"])
    samples.classes = levels[-1]
    samples.domains = levels[0] if len(levels) == 2 else None
