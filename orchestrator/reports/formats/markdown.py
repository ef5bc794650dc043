"""Markdown, with GitHub's tables."""

import re
from collections.abc import Iterable, Sequence

from orchestrator.reports.figures.plot import Picture
from orchestrator.reports.formats.text import one_line
from orchestrator.reports.sheets import Cell, Sheet, parts

# Markup anywhere, an underscore at a word's edge, the start of a bare link, and the start of a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _cell(cell: Cell | str) -> str:
    if isinstance(cell, str):
        return escape(cell)
    return " ".join(f"*{text}*" if kind == "quoted" else text for kind, text in parts(cell))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(sheet: Sheet) -> str:
    headings = [
        f"{column.group}: {column.title}" if column.group else column.title for column in sheet.columns
    ]
    lines = [
        f"## {escape(sheet.title)}\n",
        _line(map(escape, [sheet.corner, *headings])),
        _line([":--", *[":--" if sheet.is_text else "--:"] * len(headings)]),
        *(_line([escape(title), *map(_cell, cells)]) for title, cells in sheet.rows),
        "",
        *(f"- {escape(note)}" for note in sheet.footnotes),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _figure(picture: Picture) -> str:
    title = escape(picture.title)
    return f"## {title}\n\n![{title}](figures/{picture.name}.png)\n\n{escape(picture.caption)}\n"


def document(title: str, notes: Sequence[str], sheets: Sequence[Sheet], pictures: Sequence[Picture]) -> str:
    opening = [f"# {escape(title)}\n", *(f"{escape(note)}\n" for note in notes)]
    return "\n".join([*opening, *map(table, sheets), *map(_figure, pictures)])
