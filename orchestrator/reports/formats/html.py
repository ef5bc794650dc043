"""One page that needs no other file, and runs no script."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.reports.formats.text import one_line
from orchestrator.reports.pictures import Picture
from orchestrator.reports.sheets import Sheet, parts


def _embed(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def document(title: str, notes: Sequence[str], sheets: Sequence[Sheet], pictures: Sequence[Picture]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: one_line(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"parts": parts, "embed": _embed}
    page = templates.get_template("page.html.jinja")
    return page.render(title=title, notes=notes, sheets=sheets, pictures=pictures)
