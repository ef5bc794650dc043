"""One page that needs no other file, and runs no script."""

import base64
import html
from collections.abc import Sequence

from orchestrator.reports.figures.plot import Picture
from orchestrator.reports.formats.text import one_line
from orchestrator.reports.sheets import Cell, Sheet, parts

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff; margin: 2em auto;
  padding: 0 1.5em; max-width: 80em; }
h2 { font-size: 1.15em; margin: 2.2em 0 .5em; }
nav { font-size: .9em; columns: 30em; } nav a { display: block; color: #005a9c; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; border-top: 2px solid; border-bottom: 2px solid;
  font-size: .9em; font-variant-numeric: tabular-nums; }
th, td { padding: .2em .55em; text-align: right; vertical-align: top; white-space: nowrap; }
th:first-child, .words th, .words td { text-align: left; }
.words td { white-space: normal; }
thead { border-bottom: 1px solid; } tbody th { font-weight: normal; }
tbody tr:nth-child(even) { background: #f4f4f4; }
th.group { text-align: center; background: #e8e8e8; box-shadow: inset .6em 0 #fff; }
td span { display: block; } .quoted { font-style: italic; color: #555; } .missing { color: #767676; }
.notes { font-size: .85em; color: #444; padding-left: 1.2em; max-width: 70em; }
figure { margin: 0; } img { max-width: 100%; } figcaption { font-size: .85em; color: #444; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def escape(text: str) -> str:
    return html.escape(one_line(text))


def _cell(cell: Cell | str) -> str:
    return (
        "<td>"
        + "".join(f'<span class="{kind}">{escape(text)}</span>' for kind, text in parts(cell))
        + "</td>"
    )


def _table(sheet: Sheet) -> str:
    groups = "".join(f'<th class="group" colspan="{n}">{escape(group)}</th>' for group, n in sheet.groups)
    titles = [sheet.corner, *(column.title for column in sheet.columns)]
    headings = "".join(f'<th scope="col">{escape(title)}</th>' for title in titles)
    body = "\n".join(
        f'<tr><th scope="row">{escape(title)}</th>{"".join(map(_cell, cells))}</tr>'
        for title, cells in sheet.rows
    )
    notes = "".join(f"<li>{escape(note)}</li>" for note in sheet.footnotes)
    return (
        f'<div class="scroll"><table class="{"words" if sheet.is_text else "numbers"}">\n'
        f"<thead>{groups and f'<tr><th></th>{groups}</tr>'}<tr>{headings}</tr></thead>\n"
        f'<tbody>{body}</tbody></table></div>\n<ul class="notes">{notes}</ul>'
    )


def _figure(picture: Picture) -> str:
    source = f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"
    return (
        f'<figure><img alt="{escape(picture.title)}" width="{picture.inches * 100:.0f}" src="{source}">'
        f"<figcaption>{escape(picture.caption)}</figcaption></figure>"
    )


def document(title: str, notes: Sequence[str], sheets: Sequence[Sheet], pictures: Sequence[Picture]) -> str:
    sections = [(f"table-{each.name}", escape(each.title), _table(each)) for each in sheets]
    sections += [(f"figure-{each.name}", escape(each.title), _figure(each)) for each in pictures]
    lines = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n<body><h1>{escape(title)}</h1>",
        *(f"<p>{escape(note)}</p>" for note in notes),
        "<nav>" + "".join(f'<a href="#{name}">{heading}</a>' for name, heading, _ in sections) + "</nav>",
        *(f'<h2 id="{name}">{heading}</h2>\n{content}' for name, heading, content in sections),
        "</body></html>\n",
    ]
    return "\n".join(lines)
