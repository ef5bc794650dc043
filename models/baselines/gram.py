"""All that the linear least-squares methods need of the samples, so that a search reads them only once."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.geometry import chunks, unit
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Solved

GRAM = "gram"


class Products(nn.Module):
    """For features X (N, D) and 0/1 targets Y (N, S): X'X = `axes` diag(`powers`) `axes`', and Y'X."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        S, D = problem.n_seen, problem.n_features
        self.axes = nn.Buffer(torch.zeros(D, D, dtype=torch.float64))
        self.powers = nn.Buffer(torch.zeros(D, dtype=torch.float64))
        self.sums = nn.Buffer(torch.zeros(S, D, dtype=torch.float64))


class Gram(Solved):
    deterministic = True
    scores = False

    unit_length: bool = False  # scale each sample first

    def build(self, problem: Problem) -> Products:
        return Products(problem)

    def solve(self, model: Products, context: Context) -> None:
        XX = torch.zeros_like(model.axes)
        for X, labels in chunks(context, lambda x: (unit(x) if self.unit_length else x).double()):
            XX.addmm_(X.T, X)
            model.sums.addmm_(F.one_hot(labels, context.n_seen).T.double(), X)
        powers, axes = torch.linalg.eigh(XX)
        model.powers.copy_(powers.clamp(min=0))
        model.axes.copy_(axes)


def require_gram(earlier: Mapping[str, Stage], *, unit_length: bool) -> None:
    if earlier.get(GRAM) != Gram(unit_length=unit_length):
        raise UserError(f'It needs the earlier stage "{GRAM}": Gram(unit_length={unit_length}).')


def products(context: Context) -> tuple[Tensor, Tensor, Tensor]:
    """The `powers`, `axes` and `sums` of the earlier stage."""
    found = context.model(GRAM)
    assert isinstance(found, Products)
    return found.powers, found.axes, found.sums
