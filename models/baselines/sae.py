"""SAE (Kodirov et al. 2017): a linear autoencoder with tied weights, whose code is the class vector.

The equation is that of the authors' code (Elyorcv/SAE). Scaling each feature vector to unit length is our
choice. With `space` validated, expect more than the row that the DSEN paper prints.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from models.baselines.gram import products, require_gram
from models.geometry import Scorer, unit
from orchestrator.core.stage import Stage
from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Solved

Space = Literal["features", "attributes"]


def sylvester(left: tuple[Tensor, Tensor], right: tuple[Tensor, Tensor], target: Tensor) -> Tensor:
    """The shortest W with L W + W R = target, from the `eigh` of positive semi-definite L and R."""
    (p, P), (q, Q) = left, right
    sums = p[:, None] + q
    # Both may be singular: there are often fewer classes than attributes, and features that never fire.
    return P @ torch.where(sums > 1e-8 * sums.max(), P.T @ target @ Q / sums, 0) @ Q.T


class Autoencoder(Scorer):
    """W (A, D) encodes and W' decodes. Classes are matched by cosine, in either space."""

    def __init__(self, problem: Problem, space: Space) -> None:
        super().__init__(problem, unit(problem.vectors))
        self.space = space
        self.W = nn.Buffer(torch.zeros(problem.n_attributes, problem.n_features))

    def scores(self, x: Tensor) -> Tensor:
        if self.space == "features":
            return unit(x) @ unit(self.a @ self.W).T
        return unit(x @ self.W.T) @ self.a.T


class SAE(Solved):
    """Minimises ‖X - W'S‖² + λ ‖WX - S‖², so S S' W + λ W X X' = (1 + λ) S X'. Samples are columns."""

    deterministic = True

    λ: PositiveFloat = 0.2
    space: Space = "features"

    def check(self, earlier: Mapping[str, Stage], n_domains: int) -> None:
        require_gram(earlier, unit_length=True)

    def build(self, problem: Problem) -> Autoencoder:
        return Autoencoder(problem, self.space)

    def solve(self, model: Autoencoder, context: Context) -> None:
        (powers, axes, sums), A = products(context), model.a[: model.n_seen].double()
        SS = A.T @ (torch.bincount(context.labels, minlength=model.n_seen)[:, None] * A)
        model.W.copy_(sylvester(torch.linalg.eigh(SS), (self.λ * powers, axes), (1 + self.λ) * A.T @ sums))
