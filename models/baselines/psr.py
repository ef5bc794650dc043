"""PSR-ZSL (Annadani and Biswas 2018): an embedding that keeps the relations between class vectors.

Only the abstract could be checked; the three objectives are recalled, so treat this as an approximation.
Hard samples are mined within the batch. Centring both sides, so that τ = 0 divides the classes, is ours.
"""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from models.baselines.descent import Descent
from models.geometry import Scorer, centred, unit
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Terms


class Relations(Scorer):
    """f encodes class vectors as features, and g decodes them. The score is the cosine s(f(a), x)."""

    def __init__(self, problem: Problem, hidden: int) -> None:
        super().__init__(problem, centred(problem.vectors, problem.n_seen))
        A, D = problem.n_attributes, problem.n_features
        self.f = nn.Sequential(nn.Linear(A, hidden), nn.ELU(), nn.Linear(hidden, D))
        self.g = nn.Sequential(nn.Linear(D, hidden), nn.ELU(), nn.Linear(hidden, A))
        self.mean = nn.Buffer(torch.zeros(D))

    def similarities(self, x: Tensor, embeddings: Tensor) -> Tensor:
        """(B, C)."""
        return (unit(x - self.mean) @ unit(embeddings).T).float()

    def scores(self, x: Tensor) -> Tensor:
        return self.similarities(x, self.f(self.a))


def hardest(losses: Tensor, allowed: Tensor) -> Tensor:
    """For each class, the highest loss among the allowed samples, or 0 without any: (P, S) to (S,)."""
    return torch.where(allowed.any(0), losses.masked_fill(~allowed, -torch.inf).amax(0), 0)


class PSR(Descent):
    """O1 + λ1 O2 + λ2 O3, where δ is the cosine between two classes' vectors.

    O1 = -s for a sample of the class, plus (τ - δ) s for one of a dissimilar class (δ < τ).
    O2 = [τ - s]+ + [s - δ]+ for a sample of a similar class. O3 = ‖g(f(a)) - a‖².
    """

    τ: float = Field(default=0.0, gt=-1, lt=1)
    λ1: NonNegativeFloat = 1.0
    λ2: NonNegativeFloat = 1.0
    candidates: PositiveInt = Field(default=50, description="the samples among which hard ones are sought")
    weight_decay: NonNegativeFloat = 5e-5
    hidden: PositiveInt = 1024

    def build(self, problem: Problem) -> Relations:
        return Relations(problem, self.hidden)

    def prepare(self, model: Relations, context: Context) -> None:
        model.mean.copy_(context.features.mean(0))

    def terms(self, model: Relations, x: Tensor, y: Tensor) -> Terms:
        a = model.a[: model.n_seen]
        embeddings = model.f(a)
        similarities = model.similarities(x, embeddings)
        s, labels = similarities[: self.candidates], y[: self.candidates]
        δ, other = (a[labels] @ a.T).float(), labels[:, None] != torch.arange(len(a), device=y.device)
        dissimilar = hardest((self.τ - δ) * s, other & (δ < self.τ))
        O2 = hardest(F.relu(self.τ - s) + F.relu(s - δ), other & (δ >= self.τ))
        O3 = (model.g(embeddings) - a).square().sum(1)
        terms = {"O1": dissimilar - similarities, "O2": self.λ1 * O2, "O3": self.λ2 * O3}
        # Each sample counts the value for its own class.
        return {name: each.expand(len(y), -1).gather(1, y[:, None]).mean() for name, each in terms.items()}
