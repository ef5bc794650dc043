"""Compatibility losses. Each takes scores (B, S), labels (B,) and a margin, and gives (B,)."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

LossName = Literal["devise", "ale", "spnet"]


def violations(scores: Tensor, labels: Tensor, margin: float) -> Tensor:
    """(B, S): max(0, m + s_c - s_y) for the wrong classes c, and 0 for y."""
    own = labels[:, None]
    return (margin + scores - scores.gather(1, own)).relu().scatter(1, own, 0.0)


def devise(scores: Tensor, labels: Tensor, margin: float) -> Tensor:
    """DeViSE (Frome et al. 2013): the sum of the violations."""
    return violations(scores, labels, margin).sum(1)


def ale(scores: Tensor, labels: Tensor, margin: float) -> Tensor:
    """ALE (Akata et al. 2013): with r violations, their sum times (1 + 1/2 + ... + 1/r) / r."""
    each = violations(scores, labels, margin)
    r = (each > 0).sum(1).clamp_min(1)
    harmonic = torch.arange(1, scores.shape[1] + 1, device=scores.device).reciprocal().cumsum(0)
    return each.sum(1) * harmonic[r - 1] / r


def spnet(scores: Tensor, labels: Tensor, margin: float) -> Tensor:
    """SPNet (Xian et al. 2019): cross-entropy, which has no margin."""
    return F.cross_entropy(scores, labels, reduction="none")


LOSSES: dict[LossName, Callable[[Tensor, Tensor, float], Tensor]] = {
    "devise": devise,
    "ale": ale,
    "spnet": spnet,
}
