"""DSEN's projections, decoder and classifier. A is the attribute length and D the feature width."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orchestrator.training.context import Problem
from orchestrator.training.stages import Scores

Variant = Literal["default", "paper", "released"]


def two_layers(inputs: int, hidden: int, outputs: int, variant: Variant) -> nn.Sequential:
    first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    if variant == "paper":
        for layer in (first, second):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())
    # An output activation would put signed features out of reach.
    last = nn.LeakyReLU() if variant == "released" else nn.Identity()
    return nn.Sequential(first, nn.LeakyReLU(), second, last)


def cosines(features: Tensor, embeddings: Tensor) -> Tensor:
    """(B, C): the negative of Eq. 2 for every pair."""
    return F.normalize(features, dim=1) @ F.normalize(embeddings, dim=1).T


class Rescale(nn.Module):
    """One factor on all features. Cosines ignore it, but on short features p would never grow confident."""

    RMS = 2.0

    def __init__(self) -> None:
        super().__init__()
        self.factor = nn.Buffer(torch.ones(()))

    @classmethod
    def factor_for(cls, features: Tensor) -> Tensor:
        """The factor that gives the entries of `features` a root mean square of RMS."""
        lengths = torch.linalg.vector_norm(features, dim=1)
        return cls.RMS * features.shape[1] ** 0.5 / lengths.square().mean().sqrt().clamp(min=1e-12)

    def fit(self, features: Tensor) -> None:
        self.factor.copy_(self.factor_for(features))

    def forward(self, features: Tensor) -> Tensor:
        return features * self.factor


class DSEN(nn.Module):
    """A projection that is switched off is None, and adds nothing."""

    a_s: Tensor
    a_t: Tensor

    def __init__(
        self,
        problem: Problem,
        variant: Variant,
        hidden: int,
        *,
        φ_c: bool,
        φ_s: bool,
        φ_t: bool,
        division: bool,
    ) -> None:
        super().__init__()
        A, D = problem.n_attributes, problem.n_features
        self.register_buffer("a_s", problem.seen_vectors, persistent=False)
        self.register_buffer("a_t", problem.unseen_vectors, persistent=False)
        self.φ_c = two_layers(A, hidden, D, variant) if φ_c else None
        self.φ_s = two_layers(A, hidden, D, variant) if φ_s else None
        self.φ_t = two_layers(A, hidden, D, variant) if φ_t else None
        self.φ_sr = two_layers(D, hidden, A, variant) if φ_s or φ_t else None
        released = variant == "released"
        outputs = problem.n_seen + problem.n_unseen if released else problem.n_seen
        self.p = nn.Linear(D, outputs) if division else None
        # The released code's 1x1 convolution is here on pooled features.
        self.head = nn.Sequential(nn.Linear(D, D), nn.ReLU()) if released else Rescale()
        # Until the transfer, φ_t is untrained and φ_s stands in for it, so early scores mean something.
        self.transferred = nn.Buffer(torch.tensor(released or not (φ_s and φ_t)))

    def embed(self, a: Tensor, specific: nn.Module | None) -> Tensor:
        """Eq. 3: (C, A) to (C, D), through φ_c and one of φ_s and φ_t."""
        first, *rest = (φ(a) for φ in (self.φ_c, specific) if φ is not None)
        return sum(rest, first)

    def await_transfer(self) -> None:
        self.transferred.fill_(not (self.φ_s and self.φ_t))

    def transfer(self) -> None:
        """Start φ_t from the trained φ_s."""
        if not self.transferred:
            assert self.φ_s and self.φ_t
            self.φ_t.load_state_dict(self.φ_s.state_dict())
            self.transferred.fill_(True)

    def forward(self, features: Tensor) -> Scores:
        """Eq. 8 before its threshold; without the classifier, nearest neighbour over all classes."""
        f = self.head(features)
        unseen = cosines(f, self.embed(self.a_t, self.φ_t if self.transferred else self.φ_s))
        if self.p is None:
            seen = cosines(f, self.embed(self.a_s, self.φ_s))
            return Scores.joint(torch.cat([seen, unseen], dim=1), len(self.a_s))
        # In float32, confident samples would all tie at 1.
        probabilities = self.p(f).double().softmax(1)
        return Scores(probabilities, unseen, probabilities.amax(1))
