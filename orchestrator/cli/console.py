"""A terminal on which users' text is never read as markup."""

from typing import Any

from rich.console import Console


def plain_console(**options: Any) -> Console:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
    if not console.is_terminal:
        console.width = 200  # a log has no edge for tables to be squeezed against
    return console
