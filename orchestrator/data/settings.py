"""`zsl.toml`: what the owner of a data set says about it, where its files alone leave a doubt."""

import math
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.core.errors import DataError

SETTINGS = "zsl.toml"


@dataclass(frozen=True)
class Settings:
    ignore: tuple[str, ...] = ()  # patterns of files and folders that are no part of the data set
    white_level: float | None = None  # the pixel value that is white, in images of more than 8 bits

    def ignores(self, path: str) -> bool:
        """`path` is relative to the data set's folder."""
        return any(fnmatchcase(path, pattern) or path == pattern for pattern in self.ignore)


def read_settings(folder: Path) -> Settings:
    file = folder / SETTINGS
    if not file.is_file():
        return Settings()
    try:
        stated = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise DataError(file, [f"it is not TOML in UTF-8 ({error})"]) from error
    ignore, white_level = stated.pop("ignore", []), stated.pop("white_level", None)
    problems = [f"{key!r} is unknown; the settings are ignore and white_level" for key in stated]
    if not isinstance(ignore, list) or not all(isinstance(pattern, str) for pattern in ignore):
        problems.append('ignore must be a list of names, as in ignore = ["notes.csv", "old/*"]')
    if white_level is not None and not (type(white_level) in (int, float) and 0 < white_level < math.inf):
        problems.append("white_level must be a number above zero, as in white_level = 4095")
    if problems:
        raise DataError(file, problems)
    patterns = tuple(pattern.replace("\\", "/").removeprefix("./").rstrip("/") for pattern in ignore)
    return Settings(patterns, None if white_level is None else float(white_level))
