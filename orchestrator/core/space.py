"""The ranges that a round searches."""

from dataclasses import dataclass
from typing import Any

from orchestrator.core.errors import UserError


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        if not self.low <= self.high or (self.log and self.low <= 0):
            raise UserError(f"{self} is not a range: low must not exceed high, and be above 0 on a log scale")

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + " (log)" * self.log + " (whole)" * self.whole

    @property
    def examples(self) -> tuple[Any, ...]:
        return self.low, self.high


@dataclass(frozen=True)
class Choice:
    """One of a few numbers, strings or booleans."""

    examples: tuple[Any, ...]

    def __post_init__(self) -> None:
        if not self.examples:
            raise UserError("A choice needs at least one value")

    def __contains__(self, value: Any) -> bool:
        return value in self.examples

    def __str__(self) -> str:
        return " | ".join(map(str, self.examples))


Distribution = Range | Choice


def uniform(low: float, high: float) -> Range:
    return Range(low, high)


def log_uniform(low: float, high: float) -> Range:
    return Range(low, high, log=True)


def integer(low: int, high: int, *, log: bool = False) -> Range:
    return Range(low, high, log=log, whole=True)


def choice(*values: Any) -> Choice:
    return Choice(values)
