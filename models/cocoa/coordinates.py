"""The coordinates in which the GAN sees features."""

import torch
from torch import Tensor, nn

from models.scaling import Standardise

FITTING_ROWS = 8192


class Coordinates(nn.Module):
    """Standardised features or, with `components`, their leading principal components. `undo` maps back.

    Each component is divided by its standard deviation to the power `whitening`.
    """

    def __init__(self, D: int, components: int | None, whitening: float) -> None:
        super().__init__()
        self.width, self.whitening = min(components or D, D), whitening
        self.standardise = Standardise(D)
        self.axes = nn.Buffer(torch.eye(D, self.width)) if components else None
        self.scales = nn.Buffer(torch.ones(self.width))

    def fit(self, features: Tensor) -> None:
        self.standardise.fit(features)
        if self.axes is None:
            return
        rows = self.standardise(
            features[torch.randperm(len(features), device=features.device)[:FITTING_ROWS]]
        )
        rank = min(self.width, len(rows))
        _, spread, axes = torch.svd_lowrank(rows, rank, niter=1)
        self.axes.zero_()[:, :rank] = axes
        # The floor keeps rounding noise from being whitened into a signal.
        spread = (spread / len(rows) ** 0.5).clamp_min(1e-2)
        scales = spread**self.whitening
        self.scales[:rank] = scales * (spread / scales).square().mean().sqrt()

    def forward(self, features: Tensor) -> Tensor:
        x = self.standardise(features)
        return x if self.axes is None else x @ self.axes / self.scales

    def undo(self, x: Tensor) -> Tensor:
        return self.standardise.undo(x if self.axes is None else (x * self.scales) @ self.axes.T)
