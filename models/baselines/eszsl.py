"""ESZSL (Romera-Paredes and Torr 2015): a bilinear map in closed form."""

from collections.abc import Mapping

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from models.baselines.gram import products, require_gram
from models.geometry import Scorer, ridge
from orchestrator.core.stage import Stage
from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Solved


class Bilinear(Scorer):
    """The score of class c is x' W a_c."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.vectors)
        self.W = nn.Buffer(torch.zeros(problem.n_features, problem.n_attributes))

    def scores(self, x: Tensor) -> Tensor:
        return x @ self.W @ self.a.T


class ESZSL(Solved):
    """W = (X'X + γ m I)^-1 X'YA (A'A + λ I)^-1, with 0/1 targets Y and features X.

    m is the mean square of the entries of X. It is our addition, so that one γ suits features of any scale.
    """

    deterministic = True

    γ: PositiveFloat = 100.0
    λ: PositiveFloat = 0.1

    def check(self, earlier: Mapping[str, Stage], n_domains: int) -> None:
        require_gram(earlier, unit_length=False)

    def build(self, problem: Problem) -> Bilinear:
        return Bilinear(problem)

    def solve(self, model: Bilinear, context: Context) -> None:
        (powers, axes, sums), A = products(context), context.seen_vectors.double()
        m = (powers.mean() / len(context.labels)).item() or 1.0  # features that are all zero have no scale
        left = axes @ (axes.T @ (sums.T @ A) / (powers + self.γ * m)[:, None])
        model.W.copy_(ridge(A.T @ A, self.λ, left.T).T)
