"""ESZSL (Romera-Paredes and Torr 2015): a bilinear map in closed form."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from models.geometry import Scorer, chunks, ridge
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
    """W = (X'X + γ I)^-1 X'YA (A'A + λ I)^-1, with 0/1 targets Y and unscaled features X."""

    γ: PositiveFloat = 1000.0
    λ: PositiveFloat = 0.1

    def build(self, problem: Problem) -> Bilinear:
        return Bilinear(problem)

    def solve(self, model: Bilinear, context: Context) -> None:
        A, D = context.seen_vectors.double(), context.n_features
        XX, XYA = A.new_zeros(D, D), A.new_zeros(D, A.shape[1])
        for X, labels in chunks(context, Tensor.double):
            XX.addmm_(X.T, X)
            XYA.addmm_(X.T, A[labels])
        model.W.copy_(ridge(A.T @ A, self.λ, ridge(XX, self.γ, XYA).T).T)
