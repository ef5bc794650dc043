"""A figure once it is drawn. Documents need only this, and so no matplotlib."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    caption: str
    files: Mapping[str, bytes]  # by suffix: its images, and its data as CSV
    inches: float  # its width
