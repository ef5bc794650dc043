"""Errors whose message is all that a user needs to see."""

import difflib
from collections.abc import Iterable, Sequence

MAX_LISTED_PROBLEMS = 50


class UserError(Exception):
    """Something the user can put right. Commands print the message without a traceback."""

    exit_status = 2


class SweepFailed(UserError):
    """Work that a study cannot do without has failed. Other studies of the same job go on."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class StorageError(UserError):
    """The workspace failed. No trial is to blame, so none is recorded as failed."""


class Inapplicable(UserError):
    """A method cannot run on this data, or in this way."""


class DataError(UserError):
    """Everything that is wrong with a data set, at once."""

    def __init__(self, where: object, problems: Sequence[str]) -> None:
        super().__init__(where, problems)
        self.where, self.problems = where, list(problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return f"{self.where}: {self.problems[0]}"
        lines = [f"  - {problem}" for problem in self.problems[:MAX_LISTED_PROBLEMS]]
        if len(self.problems) > MAX_LISTED_PROBLEMS:
            lines.append(f"  ... and {len(self.problems) - MAX_LISTED_PROBLEMS} more")
        return "\n".join([f"{self.where} has {len(self.problems)} problems:", *lines])


def unknown(kind: str, given: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest ones that do."""
    names = list(known)
    close = difflib.get_close_matches(given, names, n=3, cutoff=0.6)
    if close:
        return UserError(f"Unknown {kind} {given!r}. Did you mean {' or '.join(close)}?")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UserError(f"Unknown {kind} {given!r}. Choose from: {listed}")
