"""How every command ends: an exit status, and a message in place of a traceback where one is enough."""

import io
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from orchestrator.core.errors import UserError

RESUMABLE = "Stopped. Finished work is stored: run the same command again to continue."


def run_command(action: Callable[[], None], if_interrupted: str = "Stopped.") -> NoReturn:
    received = signal.SIGINT.value

    def interrupt(number: int, _: object) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has λ
    signal.signal(signal.SIGTERM, interrupt)
    signal.signal(signal.SIGINT, interrupt)
    try:
        action()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        print(f"\n{if_interrupted}", file=sys.stderr)
        sys.exit(128 + received)
    sys.exit(0)
