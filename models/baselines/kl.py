"""KL: zero-shot kernel learning (Zhang and Koniusz 2018), in its Gaussian form with both projections.

The preprocessing, loss and decision rule were checked against the authors' code
(HongguangZhang/ZSKL-cvpr18-master). It runs RMSprop on single samples, and centres the class vectors on all
classes where we use the seen ones. The paper's Cauchy and polynomial kernels are left out.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from models.baselines.descent import Descent
from models.geometry import Scorer, centred, squared_distances, unit
from orchestrator.training.context import Context, Problem
from orchestrator.training.device import Precision
from orchestrator.training.recipe import Terms


class Kernels(Scorer):
    """One W (D, A) serves in both directions, which keeps its columns nearly orthogonal."""

    def __init__(self, problem: Problem, σ: float) -> None:
        super().__init__(problem, centred(problem.vectors, problem.n_seen))
        self.σ = σ
        self.W = nn.Parameter(torch.zeros(problem.n_features, problem.n_attributes))
        self.mean = nn.Buffer(torch.zeros(problem.n_features))

    def kernels(self, x: Tensor, a: Tensor) -> Tensor:
        """(2, B, C): k(W'x, a) and k(x, Wa)."""
        x = unit(x - self.mean)
        distances = torch.stack([squared_distances(x @ self.W, a), squared_distances(x, a @ self.W.T)])
        return torch.exp(-distances / (2 * self.σ**2))

    def scores(self, x: Tensor) -> Tensor:
        return -(1 - self.kernels(x, self.a)).square().sum(0)


class KL(Descent):
    """(1 - k)² for a sample's own class, plus λ times the mean of k² over the other seen classes."""

    σ: PositiveFloat = 0.8
    λ: NonNegativeFloat = 1.0
    # The distances are small differences of large terms.
    precision: Precision = "float32"

    def build(self, problem: Problem) -> Kernels:
        return Kernels(problem, self.σ)

    def prepare(self, model: Kernels, context: Context) -> None:
        model.mean.copy_(context.features.mean(0))

    def terms(self, model: Kernels, x: Tensor, y: Tensor) -> Terms:
        k = model.kernels(x, model.a[: model.n_seen])
        own = y[:, None] == torch.arange(model.n_seen, device=y.device)
        weight = self.λ / max(model.n_seen - 1, 1)
        return {
            "within_class": torch.where(own, (1 - k).square(), 0).sum((0, 2)).mean(),
            "between_class": torch.where(own, 0, weight * k.square()).sum((0, 2)).mean(),
        }
