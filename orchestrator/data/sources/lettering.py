"""Small pictures of single letters, in the fonts that matplotlib ships."""

import math
import random
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, features

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest, file_digest

DRAWING_VERSION = 1  # raise it with any change to the pictures
TYPEFACES = {
    "italic": "DejaVuSerif-Italic.ttf",
    "mono": "DejaVuSansMono-Bold.ttf",
    "sans": "DejaVuSans.ttf",
    "serif": "STIXGeneralBol.ttf",
}
SIDE = 32
OVERSAMPLING = 2
CANVAS = SIDE * OVERSAMPLING
CAPITAL_HEIGHT, BASELINE = 0.52 * CANVAS, 0.75 * CANVAS  # leaving room for marks above and below
NOT_A_CHARACTER = "\uffff"


def draw(letter: str, typeface: str, seed: int) -> Image.Image:
    """The letter, dark on light, with a seeded turn, size, shift and contrast."""
    uniform = random.Random(seed).uniform
    angle, zoom = math.radians(uniform(-5, 5)), uniform(0.94, 1.08)
    cos, sin, centre = zoom * math.cos(angle), zoom * math.sin(angle), CANVAS / 2
    x, y = (centre + OVERSAMPLING * uniform(-1, 1) for _ in range(2))
    matrix = (cos, sin, x - (cos + sin) * centre, -sin, cos, y - (cos - sin) * centre)
    coverage = _glyph(letter, typeface).transform(
        (CANVAS, CANVAS), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    ink, paper = round(uniform(0, 50)), round(uniform(220, 255))
    picture = Image.new("L", (SIDE, SIDE), paper)
    picture.paste(ink, mask=coverage.reduce(OVERSAMPLING))
    return picture.convert("RGB")


def fingerprint() -> str:
    fonts = {typeface: file_digest(font_file(typeface)) for typeface in TYPEFACES}
    return digest(DRAWING_VERSION, SIDE, fonts, features.version("freetype2"))


def font_file(typeface: str) -> Path:
    # Importing matplotlib would take longer than everything else that reading the demo does.
    package = find_spec("matplotlib")
    folder = Path(package.origin).parent if package and package.origin else Path("matplotlib")
    path = folder / "mpl-data" / "fonts" / "ttf" / TYPEFACES[typeface]
    if not path.is_file():
        raise DataError("demo", [f"the font {path} is missing; install matplotlib with pip"])
    return path


@cache
def _glyph(letter: str, typeface: str) -> Image.Image:
    # A font object of its own, since threads may not share one.
    font = ImageFont.truetype(font_file(typeface), 100, layout_engine=ImageFont.Layout.BASIC)
    font = font.font_variant(size=100 * CAPITAL_HEIGHT / -font.getbbox("H", anchor="ls")[1])
    glyph = _render(letter, font)
    if glyph == _render(NOT_A_CHARACTER, font):
        raise DataError("demo", [f"the font {TYPEFACES[typeface]} has no glyph for {letter}"])
    return glyph


def _render(letter: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    canvas = Image.new("L", (CANVAS, CANVAS))
    ImageDraw.Draw(canvas).text((CANVAS / 2, BASELINE), letter, fill=255, font=font, anchor="ms")
    return canvas
