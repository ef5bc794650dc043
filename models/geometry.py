"""Distances, class statistics and a base module, for the methods that work on fixed features."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Scores

CHUNK = 8192  # rows at a time, so that no statistic needs a second copy of the features


def unit(rows: Tensor) -> Tensor:
    return F.normalize(rows, dim=-1)


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """(B, C) between the rows of (B, D) and (C, D)."""
    return left.square().sum(1, keepdim=True) - 2 * left @ right.T + right.square().sum(1)


def centred(vectors: Tensor, n_seen: int) -> Tensor:
    """Unit-length class vectors about the seen classes' mean, which further unseen classes do not move."""
    return unit(vectors - vectors[:n_seen].mean(0))


def chunks(context: Context, prepare: Callable[[Tensor], Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """The training features after `prepare`, with their labels."""
    for features, labels in zip(context.features.split(CHUNK), context.labels.split(CHUNK), strict=True):
        yield prepare(features), labels


def class_means(context: Context, prepare: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Means (S, D) and sample counts (S,). A class without samples has a mean of zero."""
    sums = context.features.new_zeros(context.n_seen, context.n_features)
    for x, labels in chunks(context, prepare):
        # Unlike index_add_, this sums in a fixed order on a GPU too.
        sums += F.one_hot(labels, context.n_seen).T.to(x.dtype) @ x
    counts = torch.bincount(context.labels, minlength=context.n_seen)
    return sums / counts.clamp(min=1)[:, None], counts


def ridge(gram: Tensor, strength: float | Tensor, targets: Tensor) -> Tensor:
    """(gram + diag(strength))^-1 targets, solved in float64."""
    matrix = gram.to(torch.float64, copy=True)
    matrix.diagonal().add_(strength)
    return torch.linalg.solve(matrix, targets.double()).to(targets.dtype)


class Scorer(nn.Module):
    """A model with one comparable score a class. `a` (S + U, A) is the class vectors as it uses them."""

    a: Tensor

    def __init__(self, problem: Problem, vectors: Tensor) -> None:
        super().__init__()
        self.n_seen = problem.n_seen
        self.register_buffer("a", vectors, persistent=False)

    def scores(self, x: Tensor) -> Tensor:
        """(B, D) to (B, S + U)."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Scores:
        return Scores.joint(self.scores(features), self.n_seen)
