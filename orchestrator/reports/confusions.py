"""A study's test answers class by class, pooled over its folds and seeds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from orchestrator.reports.sheets import Column, Sheet
from orchestrator.reports.snapshot import StoredStudy

COMMONEST = 10


@dataclass(frozen=True)
class Confusions:
    pairs: Counter[tuple[str, str]]  # by true and answered class
    totals: Counter[str]
    seen: set[str]
    rule: str

    @classmethod
    def of(cls, study: StoredStudy) -> "Confusions":
        """The answers are those that the study's objective counts."""
        pairs: Counter[tuple[str, str]] = Counter()
        totals: Counter[str] = Counter()
        seen, among_all = set(), study.objective == "H"
        for run in (seed for seeds in study.tested.values() for seed in seeds):
            answers = run.predictions.answers(run.threshold) if among_all else run.predictions.unseen
            counted = np.stack([run.labels, answers])[:, among_all | ~run.is_seen]
            found, counts = np.unique(counted, axis=1, return_counts=True)
            for (truth, answer), count in zip(found.T, counts.tolist(), strict=True):
                pairs[run.names[truth], run.names[answer]] += count
                totals[run.names[truth]] += count
            seen |= set(run.names[: run.n_seen])
        rule = "All classes compete, at the validated threshold" if among_all else "Unseen classes compete"
        return cls(pairs, totals, seen, f"{rule}; test answers of all seeds and folds are pooled.")

    def share(self, truth: str, answer: str) -> float:
        """The percentage of a class's samples that got this answer."""
        return 100 * self.pairs[truth, answer] / self.totals[truth]

    def kind(self, name: str) -> str:
        return "seen" if name in self.seen else "unseen"

    def commonest(self) -> list[tuple[str, str]]:
        wrong = [pair for pair in self.pairs if pair[0] != pair[1]]
        return sorted(wrong, key=lambda pair: (-self.share(*pair), -self.pairs[pair], pair))[:COMMONEST]

    def sheet(self, name: str, title: str) -> Sheet:
        rows = [
            (a, [self.kind(a), b, self.kind(b), f"{self.pairs[a, b]} of {self.totals[a]}"])
            for a, b in self.commonest()
        ]
        columns = [Column(each) for each in ("Its kind", "Taken for", "That class's kind", "Answers")]
        return Sheet(name, f"{title}: the commonest confusions", "Class", columns, rows, [self.rule])
