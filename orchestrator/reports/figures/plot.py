"""What figures share: their colours, their panels, and names that stay text."""

import io
import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.reports.formats.text import code_point, one_line

# Okabe and Ito's colours, without the yellow. Series differ in marker or dashes too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX<>*"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
DPI = 150


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    title: str
    caption: str
    figure: Figure
    data: list[dict[str, Any]] = field(default_factory=list)

    def render(self, suffix: str) -> bytes:
        buffer = io.BytesIO()
        undated = {"CreationDate": None} if suffix == "pdf" else None
        self.figure.savefig(buffer, format=suffix, dpi=DPI, metadata=undated)
        self.figure.set_layout_engine("none")  # the layout is most of the work, and is now known
        return buffer.getvalue()


def _drawable(text: str) -> str:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(each if font.get_char_index(ord(each)) else code_point(each) for each in one_line(text))


def literal(text: str, limit: int = 32) -> str:
    """A name that is short enough to leave room for the plot, is no formula, and has no missing glyph."""
    shown = _drawable(text)
    if len(shown) > limit:
        shown = f"{shown[: limit // 2]}…{shown[-limit // 2 + 1 :]}"
    return shown.replace("$", r"\$")


def whole(text: str, width: int = 32) -> str:
    """The same with nothing left out: a long name takes several lines."""
    return textwrap.fill(_drawable(text), width).replace("$", r"\$")


def dots(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": "",
    }


def stroke(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


def canvas(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(literal(title, int(width * 10)), fontsize=11, fontweight="bold")
    return figure


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def panels(
    title: str, count: int, *, across: int | None = None, height: float = 3.2
) -> tuple[Figure, list[Axes]]:
    across = across or (2 if count == 4 else min(count, 3))
    down = math.ceil(count / across)
    figure = canvas(title, max(3.8 * across, 6.4), height * down + 0.9)
    return figure, [tidy(figure.add_subplot(down, across, place + 1)) for place in range(count)]


def legend_below(figure: Figure, across: int = 5) -> None:
    """One entry for each label in any panel."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    look: dict[str, Any] = {"ncols": min(across, len(entries)), "frameon": False, "fontsize": 9}
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", columnspacing=1, **look)


def legend_label(name: str, width: int = 32) -> str:
    """Matplotlib hides a label that starts with an underscore."""
    return f" {whole(name, width)}" if name.startswith("_") else whole(name, width)
