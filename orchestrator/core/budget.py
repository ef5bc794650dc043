"""How much work stands behind a fold's result. It decides which of a study's results is reported."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

State = Literal["complete", "pruned", "failed"]


class Trials(BaseModel):
    """A number of trials, by how they ended."""

    complete: int = 0
    failed: int = 0
    pruned: int = 0

    @classmethod
    def count(cls, states: Iterable[str]) -> "Trials":
        return cls(**Counter(states))

    @classmethod
    def sum(cls, parts: Iterable["Trials"]) -> "Trials":
        counts: Counter[str] = Counter()
        for part in parts:
            counts.update(part.model_dump())
        return cls(**counts)

    def by_state(self) -> dict[State, int]:
        return {"complete": self.complete, "failed": self.failed, "pruned": self.pruned}

    @property
    def total(self) -> int:
        return self.complete + self.failed + self.pruned


class Budget(BaseModel):
    rounds: dict[str, Trials] = {}  # the rounds that train, in order
    threshold: Trials = Trials()  # these train nothing: they try thresholds on stored scores
    seeds: int = 0
    shared_by_seeds: list[str] = []  # the stages that were trained once for all the seeds

    @property
    def training(self) -> Trials:
        return Trials.sum(self.rounds.values())

    @property
    def trials_by_round(self) -> tuple[int, ...]:
        return tuple(trials.total for trials in self.rounds.values())

    @property
    def independent_seeds(self) -> int:
        return 1 if self.shared_by_seeds else self.seeds

    @property
    def size(self) -> tuple[int, int, int, int]:
        """A key that sorts budgets from small to large. Training trials count before seeds."""
        return self.training.total, self.seeds, self.independent_seeds, self.threshold.total

    def with_round(self, name: str, trials: Trials, *, is_threshold: bool) -> "Budget":
        update = {"threshold": trials} if is_threshold else {"rounds": {**self.rounds, name: trials}}
        return self.model_copy(update=update)

    def with_seeds(self, seeds: int, shared_by_seeds: list[str]) -> "Budget":
        return self.model_copy(update={"seeds": seeds, "shared_by_seeds": shared_by_seeds})

    def covers(self, other: "Budget") -> bool:
        """Whether this has at least as many seeds, and as many trials in every round that trains."""
        return (
            self.seeds >= other.seeds
            and self.independent_seeds >= other.independent_seeds
            and all(
                self.rounds.get(name, Trials()).total >= trials.total for name, trials in other.rounds.items()
            )
        )

    def __str__(self) -> str:
        trials = " + ".join(map(str, self.trials_by_round)) or "no"
        text = f"{trials} {'trial' if trials == '1' else 'trials'}, "
        text += "1 seed" if self.seeds == 1 else f"{self.seeds} seeds"
        return f"{text} sharing {', '.join(self.shared_by_seeds)}" if self.shared_by_seeds else text
