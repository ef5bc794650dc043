"""A terminal on which users' text is never read as markup."""

from typing import Any

from rich.console import Console


def plain_console(**options: Any) -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
