"""The one scale on which a data set's images of more than 8 bits are brought to 8.

A camera with 10, 12 or 14 bits saves 16-bit files that do not say so. Scaling each image by its own
brightest pixel would erase real differences between images, so the whole data set decides.
"""

from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.data.settings import SETTINGS

FULL_RANGE = 65535.0
WHITE_LEVELS = (1.0, 255.0, 1023.0, 4095.0, 16383.0, FULL_RANGE)  # of 1, 8, 10, 12, 14 and 16 bits
NEARLY_BLACK = 1 / 16  # of white
MAX_NEARLY_BLACK_SHARE = 0.05
STATE_IT = f"or state the value that is white in {SETTINGS}, as in white_level = 4095"


class Levels(NamedTuple):
    """The pixel values of an image of more than 8 bits."""

    darkest: float
    brightest: float
    is_float: bool = False
    is_colour: bool = False  # Pillow reads only the upper 8 of such an image's 16 bits


def choose_white_level(images: Mapping[str, Levels], stated: float | None) -> tuple[float, list[str]]:
    """The value that becomes white, and the problems with it. `images` are keyed by their description."""
    if stated is None and (problems := _of_unknown_range(images)):
        return FULL_RANGE, problems
    brightest = max(levels.brightest for levels in images.values())
    white = stated or next(level for level in WHITE_LEVELS if brightest <= level)
    coloured = [name for name, levels in images.items() if levels.is_colour]
    if coloured and white != FULL_RANGE:
        return white, [
            f"{coloured[0]} and {len(coloured) - 1:,} more have 16 bits a colour, of which only the upper 8 "
            f"can be read, but white is about {white:g}; save them with 8 bits a channel, or state "
            f"white_level = 65535 in {SETTINGS} if they really are that dark"
        ]
    dark = [name for name, levels in images.items() if 0 < levels.brightest <= NEARLY_BLACK * white]
    if stated is None and len(dark) > MAX_NEARLY_BLACK_SHARE * len(images):
        bright = max(images, key=lambda name: images[name].brightest)
        return white, [
            f"{len(dark):,} images, such as {dark[0]}, would be nearly black on the scale of {bright}, "
            f"which reaches {brightest:g}; save all images with one bit depth, {STATE_IT}"
        ]
    return white, []


def _of_unknown_range(images: Mapping[str, Levels]) -> list[str]:
    odd = [
        name
        for name, levels in images.items()
        if levels.is_float or levels.darkest < 0 or levels.brightest > FULL_RANGE
    ]
    if not odd:
        return []
    levels = images[odd[0]]
    return [
        f"{odd[0]} and {len(odd) - 1:,} more have pixels of unknown range: floats, or values outside 0 to "
        f"65535 (here {levels.darkest:g} to {levels.brightest:g}); save them with 8 or 16 bits a channel, "
        f"{STATE_IT}"
    ]
