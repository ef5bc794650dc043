"""CDL (Jiang et al. 2018): visual prototypes and class vectors share codes in two coupled dictionaries.

Only the abstract could be checked; the objective is recalled, so treat this as an approximation. The ridge γ
on the codes during training is ours. It makes an unseen class's code a function of its vector and D2, so
that classes can be added after training. Prototypes, codes and atoms are rows here.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from models.geometry import Scorer, class_means, ridge, unit
from orchestrator.training.context import Context, Problem
from orchestrator.training.stages import Solved

Spaces = Literal["v", "a", "s", "va", "vs", "as", "vas"]  # visual, aligned (the codes) and semantic


def encode(rows: Tensor, D: Tensor, γ: float) -> Tensor:
    """The Z (C, K) that minimises ‖rows - Z D‖² + γ ‖Z‖²."""
    return ridge(D @ D.T, γ, D @ rows.T).T


def refit_atoms(D: Tensor, Z: Tensor, rows: Tensor) -> None:
    """Lower ‖rows - Z D‖² in place, by the best value of length at most 1 for each atom in turn."""
    gram, wanted = Z.T @ Z, Z.T @ rows
    usage = gram.diagonal().clamp(min=1e-12)
    for k in range(len(D)):
        atom = D[k] + (wanted[k] - gram[k] @ D) / usage[k]
        D[k] = atom / atom.norm().clamp(min=1)


class Dictionaries(Scorer):
    """D1 (K, D) and D2 (K, A) have one atom a seen class. The score sums cosines over `spaces`."""

    def __init__(self, problem: Problem, spaces: Spaces, λ: float, γ: float) -> None:
        super().__init__(problem, unit(problem.vectors))
        self.spaces, self.λ, self.γ = spaces, λ, γ
        S, D = problem.n_seen, problem.n_features
        self.D1, self.D2 = nn.Buffer(torch.zeros(S, D)), nn.Buffer(self.a[:S].clone())
        self.P_s, self.Z_s = nn.Buffer(torch.zeros(S, D)), nn.Buffer(torch.eye(S))

    def classes(self) -> tuple[Tensor, Tensor]:
        """Every class's P and Z. An unseen prototype is a free variable, so at the optimum it is Z_u D1."""
        Z_u = encode(self.a[self.n_seen :], self.D2, self.γ / self.λ)
        return torch.cat([self.P_s, Z_u @ self.D1]), torch.cat([self.Z_s, Z_u])

    def scores(self, x: Tensor) -> Tensor:
        (P, Z), z = self.classes(), encode(unit(x), self.D1, self.γ)
        pairs = {"v": (x, P), "a": (z, Z), "s": (z @ self.D2, self.a)}
        return torch.stack([unit(pairs[s][0]) @ unit(pairs[s][1]).T for s in self.spaces]).sum(0)


class CDL(Solved):
    """Minimises L_s + α L_u + β ‖X - Y P_s‖², one variable at a time, with unit-length features X.

    For seen and unseen classes alike, L = ‖P - Z D1‖² + λ ‖A - Z D2‖² + γ ‖Z‖².
    """

    deterministic = True

    λ: PositiveFloat = 1.0
    α: NonNegativeFloat = 0.1
    β: PositiveFloat = 1.0
    γ: PositiveFloat = 0.1
    spaces: Spaces = "va"
    iterations: PositiveInt = 30

    def build(self, problem: Problem) -> Dictionaries:
        return Dictionaries(problem, self.spaces, self.λ, self.γ)

    def solve(self, model: Dictionaries, context: Context) -> None:
        means, counts = class_means(context, unit)
        S, pull, root = model.n_seen, self.β * counts[:, None], self.λ**0.5
        weights = torch.ones_like(model.a[:, :1])
        weights[S:] = self.α**0.5
        model.P_s.copy_(means)
        model.D1.copy_(means)
        for _ in range(self.iterations):
            both = torch.cat([model.P_s, root * model.a[:S]], 1), torch.cat([model.D1, root * model.D2], 1)
            model.Z_s.copy_(encode(*both, self.γ))
            model.P_s.copy_((model.Z_s @ model.D1 + pull * means) / (1 + pull))
            P, Z = model.classes()
            refit_atoms(model.D1, weights * Z, weights * P)
            refit_atoms(model.D2, weights * Z, weights * model.a)
