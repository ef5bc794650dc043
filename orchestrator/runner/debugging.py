"""Letting a debugger meet a stage's real run, and only that."""

import pdb
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

DEBUGGERS = ("bdb", "pydevd")  # the modules through which pdb, PyCharm and VS Code run a program


def is_under_debugger() -> bool:
    frames: list[FrameType] = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    return any(frame.f_globals.get("__name__") in DEBUGGERS for frame in frames)


@contextmanager
def breakpoints_off() -> Iterator[None]:
    """For running a stage on made-up data, where a breakpoint would show nothing real."""
    hook, set_trace, tracer = sys.breakpointhook, pdb.set_trace, sys.gettrace()
    sys.breakpointhook = pdb.set_trace = lambda *_, **__: None
    sys.settrace(None)
    try:
        yield
    finally:
        sys.breakpointhook, pdb.set_trace = hook, set_trace
        sys.settrace(tracer)
