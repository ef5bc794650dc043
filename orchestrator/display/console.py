"""A terminal on which users' text is never read as markup."""

import errno
from typing import Any

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Leave the ending to `run_command`. rich would exit with status 1, as for a crash."""
        self.quiet = True
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


def plain_console(**options: Any) -> Console:
    console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
    if not console.is_terminal:
        console.width = 200  # a log has no edge for tables to be squeezed against
    return console
