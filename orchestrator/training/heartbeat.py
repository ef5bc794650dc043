"""A count that rises whenever this process gets a piece of work done. A watchdog reads it."""

_beats = 0


def beat() -> None:
    global _beats
    _beats += 1


def count() -> int:
    return _beats
