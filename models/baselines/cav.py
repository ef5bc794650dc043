"""CAV, better known as DEM (Zhang et al. 2017): class vectors regressed onto image features.

The network, loss and distances are those of the authors' code (lzrobots/DeepEmbeddingModel_ZSL), which
trains far longer at a lower rate. Ours scales both sides to entries of about 1, so that one range of
`weight_decay` (their λ) suits any backbone, and drops the output ReLU if the features have negative entries.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from models.baselines.descent import Descent
from models.geometry import Scorer, squared_distances, unit
from orchestrator.training.context import Context, Problem

Distance = Literal["euclidean", "cosine"]


class Prototypes(Scorer):
    def __init__(self, problem: Problem, hidden: int, distance: Distance) -> None:
        A, D = problem.n_attributes, problem.n_features
        super().__init__(problem, unit(problem.vectors) * A**0.5)
        self.distance = distance
        self.φ = nn.Sequential(nn.Linear(A, hidden), nn.ReLU(), nn.Linear(hidden, D))
        self.scale = nn.Buffer(torch.ones(()))  # the features' root mean square
        self.signed = nn.Buffer(torch.tensor(False))

    def embed(self, a: Tensor) -> Tensor:
        """(C, A) to (C, D), in units of `scale`."""
        e = self.φ(a)
        return torch.where(self.signed, e, e.relu())

    def scores(self, x: Tensor) -> Tensor:
        if self.distance == "cosine":
            return unit(x) @ unit(self.embed(self.a)).T
        return -squared_distances(x / self.scale, self.embed(self.a)) / x.shape[1]


class CAV(Descent):
    """The mean squared error between an image's features and its class's prototype."""

    weight_decay: NonNegativeFloat = 1e-5
    hidden: PositiveInt = 1600
    distance: Distance = "cosine"

    def build(self, problem: Problem) -> Prototypes:
        return Prototypes(problem, self.hidden, self.distance)

    def prepare(self, model: Prototypes, context: Context) -> None:
        model.scale.copy_(context.features.norm(dim=1).square().mean().div(context.n_features).sqrt())
        model.signed.copy_(context.features.min() < 0)

    def loss(self, model: Prototypes, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(F.embedding(y, model.embed(model.a[: model.n_seen]).float()), x / model.scale)
