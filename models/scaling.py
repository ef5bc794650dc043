"""Bringing features of any sign and size to one scale, so that one range of learning rates fits all."""

import torch
from torch import Tensor, nn

ROWS_AT_ONCE = 1024  # a second copy of DomainNet's features would take gigabytes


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
        squares = torch.stack([(part - self.mean).square().sum() for part in rows.split(ROWS_AT_ONCE)])
        spread = (squares.sum() / rows.numel()).sqrt()
        self.scale.copy_(torch.where(spread > 0, spread, 1))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.scale

    def undo(self, rows: Tensor) -> Tensor:
        return rows * self.scale + self.mean
