"""Bringing features of any sign and size to one scale, so that one range of learning rates fits all."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Centres rows (N, width) and gives their entries a mean variance of 1. Until fitted it does nothing.

    All entries share one scale: a scale each would blow up those that hardly vary.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(()))

    def fit(self, rows: Tensor) -> None:
        self.mean.copy_(rows.mean(0))
        spread = (torch.linalg.vector_norm(rows - self.mean, dim=1).square().mean() / rows.shape[1]).sqrt()
        self.scale.copy_(torch.where(spread > 0, spread, 1))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.scale

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.scale + self.mean
