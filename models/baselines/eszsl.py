"""ESZSL (Romera-Paredes and Torr 2015): a bilinear map in closed form."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Scores, Solved


class Bilinear(nn.Module):
    """The score of class c is x' W a_c."""

    vectors: Tensor
    W: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.n_seen = problem.n_seen
        self.register_buffer("vectors", problem.vectors, persistent=False)
        self.register_buffer("W", torch.zeros(problem.n_features, problem.n_attributes))

    def forward(self, features: Tensor) -> Scores:
        return Scores.joint(features @ self.W @ self.vectors.T, self.n_seen)


class ESZSL(Solved):
    """W = (X'X + γ I)^-1 X'YA (A'A + λ I)^-1, with 0/1 targets Y and unscaled features X."""

    γ: PositiveFloat = 1000.0
    λ: PositiveFloat = 0.1

    def build(self, problem: Problem) -> Bilinear:
        return Bilinear(problem)

    def solve(self, model: Bilinear, context: Context) -> None:
        X, A = context.features.double(), context.seen_vectors.double()
        left = torch.linalg.solve(_ridge(X, self.γ), X.T @ A[context.labels])
        model.W.copy_(torch.linalg.solve(_ridge(A, self.λ), left, left=False))


def _ridge(matrix: Tensor, strength: float) -> Tensor:
    gram = matrix.T @ matrix
    gram.diagonal().add_(strength)
    return gram
