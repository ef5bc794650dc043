"""Searches that run side by side on one thread, so that the order of events is fixed.

A study, a fold and a round are each a generator. It yields whenever it has to wait for a job, and is resumed
each time that one has ended.
"""

from collections.abc import Generator
from typing import TypeVar

from orchestrator.core.errors import SweepFailed

Name = TypeVar("Name")
T = TypeVar("T")
Waiting = Generator[None, None, T]


def resume_all(searches: dict[Name, Waiting[T]]) -> dict[Name, T | SweepFailed]:
    """Let each search go on until it has to wait. Those that end are taken out, and their results returned.

    A search that fails has its failure as its result, and leaves the others running.
    """
    ended: dict[Name, T | SweepFailed] = {}
    for name, search in searches.items():
        try:
            next(search)
        except StopIteration as end:
            ended[name] = end.value
        except SweepFailed as failure:
            ended[name] = failure
    for name in ended:
        del searches[name]
    return ended
