"""Cooperative tasks, so that a study reads as sequential code while its folds and trials overlap.

A task is a generator that yields what it waits for. There are no threads, so the order of events is ours.
"""

from collections import deque
from collections.abc import Generator
from typing import Any, Generic, TypeVar

from orchestrator.core.errors import UserError

T = TypeVar("T")
Routine = Generator["Ticket[Any]", None, T]


class SweepFailed(UserError):
    """Work that a study cannot do without has failed. Other studies of the same job go on."""

    exit_status = 1


class Ticket(Generic[T]):
    """A value that will arrive, or else a failure."""

    value: T

    def __init__(self) -> None:
        self.done = False
        self.failure: SweepFailed | None = None
        self.waiting: list[tuple[Routine[Any], Ticket[Any]]] = []

    def wait(self) -> Routine[T]:
        if not self.done:
            yield self
        if self.failure:
            raise self.failure
        return self.value


class Tasks:
    def __init__(self) -> None:
        self._runnable: deque[tuple[Routine[Any], Ticket[Any]]] = deque()

    def start(self, routine: Routine[T]) -> Ticket[T]:
        ticket: Ticket[T] = Ticket()
        self._runnable.append((routine, ticket))
        return ticket

    def deliver(self, ticket: Ticket[T], value: T) -> None:
        ticket.done, ticket.value = True, value
        self._runnable.extend(ticket.waiting)

    def advance(self) -> None:
        """Run every task until it waits. SweepFailed goes to those who wait; any other error ends all."""
        while self._runnable:
            routine, ticket = task = self._runnable.popleft()
            try:
                next(routine).waiting.append(task)
            except StopIteration as stop:
                self.deliver(ticket, stop.value)
            except SweepFailed as failure:
                ticket.failure = failure
                self.deliver(ticket, None)
