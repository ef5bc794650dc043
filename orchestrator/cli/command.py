"""How every command ends: an exit status, and a message in place of a traceback where one is enough."""

import atexit
import io
import os
import pdb
import select
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from orchestrator.core.errors import UserError
from orchestrator.core.machine import stand_in_for_home

RESUMABLE = "Stopped. Finished work is stored: run the same command again to continue."
OUTPUT_DESCRIPTORS = (1, 2)


def run_command(
    action: Callable[[], None], if_interrupted: str = "Stopped.", *, debug: bool = False
) -> NoReturn:
    """With `debug`, an unexpected exception opens Python's debugger where it was raised, on a terminal."""
    received = signal.SIGINT.value

    def interrupt(number: int, _: object) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has λ
    # A SLURM job may ask for one of the last two as a warning of its end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, interrupt)
    try:
        stand_in_for_home()
        action()
    except UserError as error:
        _exit_saying(f"error: {error}", error.exit_status)
    except KeyboardInterrupt:
        _exit_saying(f"\n{if_interrupted}", 128 + received)
    except BrokenPipeError:
        if not _closed_outputs():
            raise  # it came from a socket or a child process, and is a real fault
        sys.exit(128 + signal.SIGPIPE)
    except Exception:
        if not (debug and sys.stdin.isatty()):
            raise
        traceback.print_exc()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pdb.post_mortem()
        sys.exit(1)
    sys.exit(0)


def _exit_saying(message: str, status: int) -> NoReturn:
    with suppress(BrokenPipeError):
        print(message, file=sys.stderr)
    sys.exit(status)


def _closed_outputs() -> list[int]:
    """Those of standard output and standard error whose reader, such as `head`, has gone."""
    poll = select.poll()
    for descriptor in OUTPUT_DESCRIPTORS:
        poll.register(descriptor, select.POLLOUT)
    return [descriptor for descriptor, events in poll.poll(0) if events & (select.POLLERR | select.POLLHUP)]


@atexit.register  # and not in `run_command`, since --help exits before it
def _discard_unread_output() -> None:
    """Python flushes its streams as it exits, and would report a closed pipe as an error."""
    for descriptor in _closed_outputs():
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
