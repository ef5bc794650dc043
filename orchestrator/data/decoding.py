"""One image file as upright RGB, however it was saved."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from orchestrator.core.errors import DataError
from orchestrator.data import limits
from orchestrator.data.depth import FULL_RANGE, Levels

# Pillow knows many more, some of which start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".pbm",
    }
)
BOX_OVERHANG = 0.05  # of a side: drawn boxes often pass the edge a little, and are clipped
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


WhiteLevel = Callable[[Levels], float]  # gives the value that is white in an image of more than 8 bits


def read_image(
    path: Path,
    box: Iterable[float] | None = None,
    min_side: int | None = None,
    white_level: float | None = None,
) -> Image.Image:
    """The image, cropped to `box` (xmin, ymin, xmax, ymax as pixel edges of the upright image).

    With `min_side`, a JPEG is decoded at a smaller scale as long as both sides stay at least that long.
    In an image of more than 8 bits, `white_level` is white, or else 65535. Raises DataError with the cause.
    """

    def white_of(levels: Levels) -> float:
        if levels.is_float and white_level is None:
            raise DataError(
                path, ["its pixels are floats of unknown range; save it with 8 or 16 bits a channel"]
            )
        return white_level or FULL_RANGE

    return decode_image(path, box, min_side, white_of)


def decode_image(
    path: Path, box: Iterable[float] | None, min_side: int | None, white_of: WhiteLevel
) -> Image.Image:
    """`read_image`, for callers that find the white level only when an image needs one."""
    edges = None if box is None else [float(edge) for edge in box]
    if edges is not None and all(map(math.isnan, edges)):
        edges = None
    try:
        if not path.is_file():
            cause = "it is not a file" if path.exists() else "the file is missing"
        elif not path.stat().st_size:
            cause = "the file is empty"
        else:
            with Image.open(path, formats=FORMATS) as image:
                return _decode(path, image, edges, min_side, white_of)
    except DataError:
        raise
    except Image.DecompressionBombError:
        cause = _too_large()
    except UnidentifiedImageError:
        cause = f"it is broken, or not an image in a supported format ({', '.join(FORMATS)})"
    except PermissionError:
        cause = "there is no permission to read it"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        cause = f"the image is broken ({error})"
    raise DataError(path, [cause])


def _too_large() -> str:
    return f"the image has more than the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"


def _decode(
    path: Path, image: Image.Image, box: list[float] | None, min_side: int | None, white_of: WhiteLevel
) -> Image.Image:
    width, height = image.size
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise DataError(path, [_too_large()])
    # Only JPEG has reduced scales, and for the other formats Pillow may apply the orientation itself.
    if image.format not in ("JPEG", "MPO") or not min_side:
        upright = _upright_rgb(path, image, white_of)
        return upright if box is None else upright.crop(_clipped(path, box, upright.size))

    turned = image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
    size = (height, width) if turned else (width, height)
    left, top, right, bottom = _clipped(path, box, size) if box else (0, 0, *size)
    shrink = max(min(right - left, bottom - top) // min_side, 1)
    drafted = image.draft(None, (math.ceil(width / shrink), math.ceil(height / shrink)))
    upright = _upright_rgb(path, image, white_of)
    if box is None:
        return upright
    scale = round(width / drafted[1][2]) if drafted else 1
    return upright.crop((left // scale, top // scale, math.ceil(right / scale), math.ceil(bottom / scale)))


def _upright_rgb(path: Path, image: Image.Image, white_of: WhiteLevel) -> Image.Image:
    deep_colour = _has_16_bits_a_colour(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):  # convert() would clip them at 255
        pixels = np.asarray(image)
        if not np.isfinite(pixels).all():
            raise DataError(path, ["some of its pixels are NaN or infinite"])
        white = white_of(Levels(float(pixels.min()), float(pixels.max()), is_float=image.mode == "F"))
        image = Image.fromarray((pixels / np.float32(white / 255)).round().clip(0, 255).astype(np.uint8))
    elif deep_colour:
        brightest = 256.0 * np.asarray(image)[..., :3].max() + 255
        if white_of(Levels(0.0, brightest, is_colour=True)) != FULL_RANGE:
            raise DataError(path, ["it has 16 bits a colour but another white level; save it with 8 bits"])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _has_16_bits_a_colour(image: Image.Image) -> bool:
    """Only the decoder's arguments tell, and they are gone once the image is loaded."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("PNG", "TIFF"):
        return False
    return image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])


def _clipped(path: Path, box: list[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    title = f"the box ({', '.join(f'{edge:g}' for edge in box)})"
    if not all(map(math.isfinite, box)):
        raise DataError(path, [f"{title} needs four numbers"])
    left, top, right, bottom = map(round, box)
    if right <= left or bottom <= top:
        raise DataError(
            path, [f"{title} is empty; give xmin, ymin, xmax, ymax in pixels, not a width and a height"]
        )
    width, height = size
    inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if (
        max(-left, right - width) > max(BOX_OVERHANG * width, 1)
        or max(-top, bottom - height) > max(BOX_OVERHANG * height, 1)
        or inside[2] <= inside[0]
        or inside[3] <= inside[1]
    ):
        raise DataError(
            path,
            [f"{title} lies outside the image of {width} x {height} pixels"],
        )
    return inside
