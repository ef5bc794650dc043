"""CMT (Socher et al. 2013): image features regressed onto class vectors by a two-layer network.

The network and squared error were checked against the authors' code (mganjoo/zslearning), whose optional
sparsity term is left out. This is the plain form, without the novelty detector. Standardising the features
is our choice.
"""

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from models.baselines.descent import Descent
from models.geometry import Scorer, squared_distances, unit
from models.scaling import Standardise
from orchestrator.training.context import Context, Problem


class Mapping(Scorer):
    """The nearest class vector to θ2 tanh(θ1 x) wins."""

    def __init__(self, problem: Problem, hidden: int) -> None:
        super().__init__(problem, unit(problem.vectors))
        A, D = problem.n_attributes, problem.n_features
        self.θ = nn.Sequential(nn.Linear(D, hidden), nn.Tanh(), nn.Linear(hidden, A))
        self.standardise = Standardise(D)

    def project(self, x: Tensor) -> Tensor:
        """(B, D) to (B, A). The factor gives the untrained output about a class vector's length."""
        return self.θ(self.standardise(x)).float() / self.a.shape[1] ** 0.5

    def scores(self, x: Tensor) -> Tensor:
        return -squared_distances(self.project(x), self.a)


class CMT(Descent):
    """Half the squared distance from each image's projection to its class's vector."""

    weight_decay: NonNegativeFloat = 1e-5
    hidden: PositiveInt = 512

    def build(self, problem: Problem) -> Mapping:
        return Mapping(problem, self.hidden)

    def prepare(self, model: Mapping, context: Context) -> None:
        model.standardise.fit(context.features)

    def loss(self, model: Mapping, x: Tensor, y: Tensor) -> Tensor:
        return (model.project(x) - model.a[y]).square().sum(1).mean() / 2
