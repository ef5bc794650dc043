"""Cooperative tasks, so that a study reads as sequential code while its folds and trials overlap.

A task is a generator that yields what it waits for. There are no threads, so the order of events is ours.
"""

from collections import deque
from collections.abc import Generator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Routine = Generator["Ticket[Any]", None, T]


class Ticket(Generic[T]):
    """A value that will arrive."""

    value: T

    def __init__(self) -> None:
        self.done = False
        self.waiting: list[tuple[Routine[Any], Ticket[Any]]] = []

    def wait(self) -> Routine[T]:
        if not self.done:
            yield self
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
        """Run every task until it waits. A task's exception is raised here."""
        while self._runnable:
            routine, ticket = task = self._runnable.popleft()
            try:
                next(routine).waiting.append(task)
            except StopIteration as stop:
                self.deliver(ticket, stop.value)
