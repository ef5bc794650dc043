"""SYNC (Changpinyo et al. 2016): each class's classifier is a blend of those of phantom classes.

It follows the one-versus-other form of the authors' code (pujols/Zero-shot-learning-journal, `SynC_fast`),
against which the loss and the blend were checked: the phantoms sit at the seen classes' vectors, the seen
classifiers W are learned directly, and V = s⁺ W. They use L-BFGS; `weight_decay` is their λ.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from models.baselines.descent import Descent
from models.geometry import Scorer, squared_distances, unit
from orchestrator.training.context import Problem


class Synthesised(Scorer):
    """w_c = Σ_r s_cr v_r, where s_cr is the softmax over r of -‖a_c - b_r‖² / σ²."""

    blend: Tensor

    def __init__(self, problem: Problem, σ: float) -> None:
        super().__init__(problem, unit(problem.vectors))
        a = self.a.double()
        s = (-squared_distances(a, a[: self.n_seen]) / σ**2).softmax(1)
        # (S + U, S): from the seen classifiers, through the phantoms', to every class's.
        self.register_buffer("blend", (s @ torch.linalg.pinv(s[: self.n_seen])).float(), persistent=False)
        self.W = nn.Parameter(torch.zeros(problem.n_seen, problem.n_features))

    def scores(self, x: Tensor) -> Tensor:
        return unit(x) @ (self.blend @ self.W).T


class SYNC(Descent):
    """The squared hinge loss of each seen class against the rest, averaged over samples and classes."""

    σ: PositiveFloat = 1.0
    lr: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 2**-17

    def build(self, problem: Problem) -> Synthesised:
        return Synthesised(problem, self.σ)

    def loss(self, model: Synthesised, x: Tensor, y: Tensor) -> Tensor:
        margins = (unit(x) @ model.W.T).float()
        signs = torch.full_like(margins, -1).scatter(1, y[:, None], 1)
        return F.relu(1 - signs * margins).square().mean()
