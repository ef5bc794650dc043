"""Mixup of images and features, with or without CuMix's curriculum (Mancini et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from models.compatibility.parts import Part, Shared
from orchestrator.training.recipe import Batch, Terms

β_MIN = 0.1


@dataclass(frozen=True)
class Curriculum:
    """Mixing grows stronger over N epochs, then moves from within domains to across them over N more."""

    N: float
    epochs: float

    def at(self, progress: Tensor, β_max: float) -> tuple[Tensor, Tensor]:
        """β, and the probability w that a partner is of the same domain."""
        e = (progress * self.epochs + 1e-4).floor()  # rounding must not delay an epoch's start
        return (β_max * e / self.N).clamp(min=β_MIN).clamp(max=β_max), (2 - e / self.N).clamp(0, 1)


def shuffled(*shape: int, device: torch.device) -> Tensor:
    """Random permutations along the last axis. A CUDA graph cannot hold torch.randperm."""
    return torch.rand(shape, device=device).argsort(-1)


def partners(size: int, K: int, w: Tensor) -> Tensor:
    """(B,) positions in a balanced batch: in the own block with probability w, else in another domain's."""
    share, device = size // K, w.device
    cycle = shuffled(K, device=device)
    other = cycle.roll(1)[cycle.argsort()]  # a single cycle, so no domain maps to itself unless K is 1
    same, across = (
        (blocks[:, None] * share + shuffled(K, share, device=device)).flatten()
        for blocks in (torch.arange(K, device=device), other)
    )
    return torch.where(torch.rand(size, device=device) < w, same, across)


class Mixing(Part):
    """η_I times the loss of mixed inputs, plus η_F times that of mixed features, on independent draws."""

    def __init__(
        self, shared: Shared, η_I: float, η_F: float, β_max: float, curriculum: Curriculum | None
    ) -> None:
        super().__init__(shared)
        self.η_I, self.η_F, self.β_max, self.curriculum = η_I, η_F, β_max, curriculum

    def draw(self, size: int, progress: Tensor) -> tuple[Tensor, Tensor]:
        """Partners (B,), and λ ~ Beta(β, β) (B,)."""
        if self.curriculum:
            β, w = self.curriculum.at(progress, self.β_max)
            partner = partners(size, self.shared.context.n_domains, w)
        else:
            β, partner = torch.full_like(progress, self.β_max), shuffled(size, device=progress.device)
        # Checking the arguments would wait for the device.
        return partner, torch.distributions.Beta(β, β, validate_args=False).sample((size,))

    def term(self, batch: Batch, x: Tensor, *, encode: bool) -> Tensor:
        """The loss of mixed inputs, if `encode`, or else of mixed features.

        It mixes the two labels' losses, which under cross-entropy is the same as mixing one-hot labels.
        """
        shared, (partner, λ) = self.shared, self.draw(len(x), batch.progress)
        mixed = torch.lerp(x[partner], x, λ.view(-1, *[1] * (x.dim() - 1)).to(x.dtype))
        scores = shared.model.seen_scores(shared.model.p(shared.f(mixed) if encode else mixed))
        own, other = (shared.criterion(scores, labels) for labels in (batch.labels, batch.labels[partner]))
        return (λ * own + (1 - λ) * other).mean()

    def forward(self, batch: Batch, f: Tensor) -> Terms:
        terms = {}
        if self.η_I:
            terms["L_M-IMG"] = self.η_I * self.term(batch, batch.inputs, encode=True)
        if self.η_F:
            terms["L_M-F"] = self.η_F * self.term(batch, f, encode=False)
        return terms
