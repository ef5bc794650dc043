"""Markdown, with GitHub's tables."""

import re
from collections.abc import Iterable, Sequence

from orchestrator.reports.formats.text import one_line
from orchestrator.reports.pictures import Picture
from orchestrator.reports.sheets import Cell, Entry, Sheet, parts, show_value

# Markup anywhere, an underscore at a word's edge, the start of a bare link, and the start of a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]|(?<=^\d)[.)](?= )")
_STYLES = {"best": "**{}**", "quoted": "*{}*", "p": "({})"}


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _cell(cell: Entry) -> str:
    if not isinstance(cell, Cell):
        return escape(show_value(cell))
    return " ".join(_STYLES.get(kind, "{}").format(text) for kind, text in parts(cell))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(sheet: Sheet) -> str:
    headings = [column.full_title for column in sheet.columns]
    lines = [
        f"## {escape(sheet.title)}\n",
        _line(map(escape, [sheet.corner, *headings])),
        _line([":--", *[":--" if sheet.is_text else "--:"] * len(headings)]),
        *(_line([escape(title), *map(_cell, cells)]) for title, cells in sheet.printed_rows),
        "",
        f"{escape(' '.join(sheet.caption))}\n",
        *(f"- {escape(note)}" for note in sheet.notes),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _figure(picture: Picture) -> str:
    title = escape(picture.title)
    caption = f"{escape(picture.caption)} [Its data](figures/{picture.name}.csv)"
    return f"## {title}\n\n![{title}](figures/{picture.name}.png)\n\n{caption}\n"


def document(title: str, notes: Sequence[str], sheets: Sequence[Sheet], pictures: Sequence[Picture]) -> str:
    opening = [f"# {escape(title)}\n", *(f"{escape(note)}\n" for note in notes)]
    return "\n".join([*opening, *map(table, sheets), *map(_figure, pictures)])
