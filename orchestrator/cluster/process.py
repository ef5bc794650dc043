"""Changes to this process that last for one block: its environment, its signals and its output."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from orchestrator.core.store import writing


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends."""
    received: list[int] = []
    # Only the main thread is ever interrupted.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda sent, _: received.append(sent)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Send this process's output to a file, at the level of descriptors since much of Ray is C++."""
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        file = log.open("ab")
    with file, ExitStack() as stack:
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(_flush, stream)
            os.dup2(file.fileno(), descriptor)
        # A notebook's streams are not descriptors. Ray's log handlers keep ours, so it must never close.
        lasting = open(2, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        stack.enter_context(redirect_stdout(lasting))
        stack.enter_context(redirect_stderr(lasting))
        yield


def _flush(stream: Any) -> None:
    with suppress(OSError):  # on a full disk, the error that ended the sweep says more than this one
        stream.flush()
