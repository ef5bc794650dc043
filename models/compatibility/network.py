"""The semantic projector p. D is the feature width, A the length of a class vector."""

from torch import Tensor, nn

from models.scaling import Standardise
from orchestrator.training.context import Problem
from orchestrator.training.stages import Scores


def projection(inputs: int, outputs: int) -> nn.Linear:
    """As CuMix starts it."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


class Adapter(nn.Module):
    """A residual block that starts as the identity: the trainable part of f when the backbone is frozen."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, hidden), nn.Linear(hidden, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.up(self.down(features).relu())


class Projector(nn.Module):
    """The score of class c is a_c' p(f). Neither factor is normalised here, and there is no temperature."""

    a: Tensor

    def __init__(self, problem: Problem, adapter: int) -> None:
        super().__init__()
        D, self.n_seen = problem.n_features, problem.n_seen
        self.register_buffer("a", problem.vectors, persistent=False)
        self.standardise = Standardise(D)
        self.adapter = Adapter(D, adapter) if adapter else nn.Identity()
        self.p = projection(D, problem.n_attributes)

    def f(self, features: Tensor) -> Tensor:
        """What p takes, from the backbone's features (B, D)."""
        return self.adapter(self.standardise(features))

    def seen_scores(self, projected: Tensor) -> Tensor:
        """(B, A) to (B, S)."""
        return (projected @ self.a[: self.n_seen].T).float()

    def logits(self, features: Tensor) -> Tensor:
        """(B, D) to (B, S): a' p(f) of COCOA's Eq. 1 and 4."""
        return self.seen_scores(self.p(self.f(features)))

    def forward(self, features: Tensor) -> Scores:
        return Scores.joint(self.p(self.f(features)) @ self.a.T, self.n_seen)
