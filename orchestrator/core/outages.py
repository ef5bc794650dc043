"""Waiting for a remote workspace that is down, so that an outage does not end an unattended sweep.

pyarrow's own retries last six seconds. Longer ones cannot be asked for in an address, nor ended by Ctrl-C.
"""

import functools
import logging
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from orchestrator.core.errors import StorageError

PATIENCE_SECONDS = 30 * 60.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 30.0
SECONDS_BETWEEN_WARNINGS = 5 * 60.0
REQUESTS_AT_ONCE = 16

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Value = TypeVar("Value")

LOGGER = logging.getLogger(__name__)
_may_wait = ContextVar("may_wait", default=True)
_quiet_until = 0.0


class Outage(StorageError):
    """A failure of the workspace's server that may pass."""


@contextmanager
def without_waiting() -> Iterator[None]:
    """An outage is an error at once in this thread. For background work, which a sweep joins as it ends."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


def waits_out_outages(action: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Repeat the action while it raises Outage, for up to PATIENCE_SECONDS."""

    @functools.wraps(action)
    def patiently(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        # Tidying up after Ctrl-C, or after giving up, must not start a wait of its own.
        if isinstance(sys.exception(), KeyboardInterrupt | Outage):
            return action(*arguments, **keywords)
        deadline, pause = None, FIRST_PAUSE_SECONDS
        while True:
            try:
                return action(*arguments, **keywords)
            except Outage as outage:
                _warn(outage)  # in the background too, as a driver that waits for workers asks nothing else
                if not _may_wait.get():
                    raise
                if deadline is None:
                    deadline = time.monotonic() + PATIENCE_SECONDS
                elif time.monotonic() > deadline:
                    raise Outage(f"{outage}\nIt kept failing for {PATIENCE_SECONDS / 60:g} min.") from None
            time.sleep(random.SystemRandom().uniform(pause / 2, pause))  # or all workers would ask together
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    return patiently


def _warn(outage: Outage) -> None:
    global _quiet_until
    if time.monotonic() >= _quiet_until:
        _quiet_until = time.monotonic() + SECONDS_BETWEEN_WARNINGS
        LOGGER.warning("%s\nTrying again, until it has failed for %g min.", outage, PATIENCE_SECONDS / 60)


def side_by_side(fetch: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Fetch many things from the workspace at once, since most of a request's time is spent waiting."""
    wanted = list(items)

    @waits_out_outages  # here and not in the pool's threads, which Ctrl-C does not reach
    def fetch_all() -> list[Value]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(without_waiting()(fetch), wanted))

    return fetch_all() if len(wanted) > 1 else [fetch(item) for item in wanted]
