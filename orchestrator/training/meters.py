"""What the loop measures between two reports: its losses and its speed."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from orchestrator.training.inference import Diverged
from orchestrator.training.recipe import Loss


class LossMeter:
    """Running sums of each update's loss and of its terms.

    They stay on the device, since reading one would stall a GPU. They are changed only in place, since a
    captured graph keeps adding to the same memory.
    """

    def __init__(self, updates: Iterable[str], device: torch.device) -> None:
        self._one = torch.ones((), device=device)
        # By update: the sum of its loss, then the number of steps.
        self._totals = {name: torch.zeros(2, device=device) for name in updates}
        # By update and names of terms, which can differ between phases: each term's sum, then the steps.
        self._terms: dict[tuple[str, tuple[str, ...]], Tensor] = {}

    def add(self, update: str, total: Tensor, loss: Loss) -> None:
        self._totals[update] += torch.stack([total.detach().float(), self._one])
        if isinstance(loss, Tensor):
            return
        values = torch.stack([*(term.detach().float() for term in loss.values()), self._one])
        key = update, tuple(loss)
        if key in self._terms:
            self._terms[key] += values
        else:  # in a phase's first step, which is never captured
            self._terms[key] = values

    def take_means(self, step: int) -> dict[str, float]:
        """The means since the last call, as "loss/UPDATE" and "loss/UPDATE.TERM".

        A slash there would make one name a folder of another, which MLflow's file store cannot hold.
        """
        means = {}
        for update, sums in self._totals.items():
            total, count = sums.tolist()
            sums.zero_()
            if not math.isfinite(total):
                raise Diverged(f"the {update} loss is {total} by step {step}")
            if count:
                means[f"loss/{update}"] = total / count
        return means | self._take_term_means()

    def _take_term_means(self) -> dict[str, float]:
        """A term counts as 0 in the steps that lack it, so the terms add up to their update's loss."""
        totals: defaultdict[tuple[str, str], float] = defaultdict(float)
        steps: Counter[str] = Counter()
        for (update, names), sums in self._terms.items():
            *values, count = sums.tolist()
            sums.zero_()
            if count:
                steps[update] += count
                for name, value in zip(names, values, strict=True):
                    totals[update, name] += value
        return {f"loss/{update}.{name}": total / steps[update] for (update, name), total in totals.items()}

    def state(self) -> dict[str, Any]:
        """The sums as JSON values, for a checkpoint's notes."""
        return {
            "losses": {update: sums.tolist() for update, sums in self._totals.items()},
            "terms": [[update, names, sums.tolist()] for (update, names), sums in self._terms.items()],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for update, sums in state["losses"].items():
            self._totals[update].copy_(torch.tensor(sums))
        for update, names, sums in state.get("terms", []):  # release 0.1.0 stored no terms
            self._terms[update, tuple(names)] = self._one.new_tensor(sums)


class SpeedMeter:
    """Counts training samples, and the time that is spent inside `timing`."""

    def __init__(self) -> None:
        self._samples, self._seconds = 0, 0.0

    def add(self, samples: int) -> None:
        self._samples += samples

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - started

    def take_rate(self) -> float:
        """Samples a second since the last call."""
        rate = self._samples / self._seconds
        self._samples, self._seconds = 0, 0.0
        return rate
