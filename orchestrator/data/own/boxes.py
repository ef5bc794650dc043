"""The crops that a samples table gives."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.data.own.cells import MISSING, numbers
from orchestrator.data.own.sheet import IGNORE, InputTable
from orchestrator.data.own.words import words_in

BOX = ("xmin", "ymin", "xmax", "ymax")
BOX_WORDS = frozenset({"box", "boxes", "bbox", "bboxes", "bndbox", "bounding", "bb", "crop"})
OTHER_FORMS = (
    {"x", "cx", "xc", "xcenter", "centerx", "left", "x0", "x1"},
    {"y", "cy", "yc", "ycenter", "centery", "top", "y0", "y1"},
    {"w", "width", "right", "x1", "x2", "xmax"},
    {"h", "height", "bottom", "y1", "y2", "ymax"},
)
MAX_FRACTION = 1.5  # fractions may pass the edge a little, and no real crop ends within the first pixel
IN_PIXELS = "give xmin, ymin, xmax and ymax in pixels"


def take_boxes(sheet: InputTable) -> NDArray[np.float64] | None:
    """(rows, 4), with NaN for a whole image."""
    given = {edge: sheet.take(edge) for edge in BOX}
    columns = {edge: cells for edge, cells in given.items() if cells}
    if len(columns) < len(BOX):
        if columns:
            lacking = ", ".join(edge for edge in BOX if edge not in columns)
            sheet.problems.append(f"{sheet.path.name}: boxes need four columns; missing: {lacking}")
        return None
    boxes = numbers(sheet, columns, optional=True)
    for index, edges in enumerate(zip(*columns.values(), strict=True)):
        if 0 < sum(edge.lower() in MISSING for edge in edges) < len(BOX):
            sheet.report(index, "the box is incomplete; give all four edges, or none for the whole image")
    boxes[np.isnan(boxes).any(axis=1)] = np.nan
    return boxes


def report_other_forms(sheet: InputTable, boxes: NDArray[np.float64] | None) -> None:
    """Boxes that are not edges in pixels. None is converted: x and y may be a corner or a centre."""
    if boxes is None:
        if titles := _box_titles(sheet):
            sheet.problems.append(
                f"{sheet.path.name}: the columns {', '.join(titles)} seem to give boxes in another form; "
                f"{IN_PIXELS}, or put '{IGNORE}' before each title to use the whole images"
            )
    elif len(fractions := np.flatnonzero(np.abs(boxes).max(axis=1) <= MAX_FRACTION)):
        sheet.report(
            int(fractions[0]),
            f"the box ({len(fractions):,} in all) ends within the first pixel, and seems to be in fractions "
            f"of the image; {IN_PIXELS}, or leave all four empty for the whole image",
        )
        boxes[fractions] = np.nan  # so that the image check does not report each one again


def _box_titles(sheet: InputTable) -> list[str]:
    words = {title: words_in(title) for title, cells in sheet.columns.items() if any(cells)}
    keys = {title: "".join(word for word in own if word not in BOX_WORDS) for title, own in words.items()}
    titles = [title for title, key in keys.items() if any(key in names for names in OTHER_FORMS)]
    if len(titles) >= len(BOX) and all(names & set(keys.values()) for names in OTHER_FORMS):
        return titles
    # One column for a whole box, as in "[10, 20, 30, 40]", or four with a prefix, as in bbox_xmin.
    return [
        title
        for title, own in words.items()
        if own
        and own[0] in BOX_WORDS
        and (keys[title] in BOX or (not keys[title] and len(words_in(max(sheet.columns[title]))) >= len(BOX)))
    ]
