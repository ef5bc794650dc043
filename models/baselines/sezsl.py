"""SE-ZSL, or SE-GZSL (Verma et al. 2018): a conditional VAE with feedback from an attribute regressor.

No source could be checked; the objectives are recalled, so treat this as an approximation. Standardising both
sides is our choice, and the shared softmax classifier stands in for the paper's linear SVM.
"""

from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from models.generated import FeatureGenerator
from models.scaling import Standardise
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Batch, Phase, Recipe, Terms, Update, adam, cosine, total_loss
from orchestrator.training.stages import Trained


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def misfit(predicted: Tensor, wanted: Tensor) -> Tensor:
    """The negative log-likelihood of a row under a Gaussian of unit variance, up to a constant."""
    return (predicted.float() - wanted).square().sum(1).mean() / 2


def divergence(μ: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(μ, variance) ‖ N(0, I)) of a row."""
    return (μ.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2


class Decoder(FeatureGenerator):
    """p_G(x | z, a), between standardised class vectors and standardised features."""

    def __init__(self, problem: Problem, latent: int, hidden: int) -> None:
        super().__init__()
        self.latent = latent
        self.features, self.vectors = Standardise(problem.n_features), Standardise(problem.n_attributes)
        self.network = _network(latent + problem.n_attributes, hidden, problem.n_features)

    def forward(self, a: Tensor, z: Tensor | None = None) -> Tensor:
        """(B, A) and (B, latent) to (B, D). Without z, it is drawn from the prior."""
        z = torch.randn(len(a), self.latent, device=a.device) if z is None else z
        return self.network(torch.cat([z, a], dim=1)).float()

    def sample(self, vectors: Tensor) -> Tensor:
        return self.features.undo(self(self.vectors(vectors)))


@dataclass(frozen=True)
class Objectives:
    """Losses for standardised features x (B, D), their class vectors a (B, A), and random ones, any_a."""

    stage: "SEZSL"
    G: Decoder
    E: nn.Module  # p_E(z | x): the mean, then the log variance
    R: nn.Module  # p_R(a | x)

    def posterior(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.E(x).float().chunk(2, dim=1)

    def vae(self, x: Tensor, a: Tensor) -> Terms:
        """The two terms of L_VAE."""
        μ, log_variance = self.posterior(x)
        z = μ + torch.randn_like(μ) * (log_variance / 2).exp()
        return {"reconstruction": misfit(self.G(a, z), x), "KL": divergence(μ, log_variance)}

    def regressor(self, x: Tensor, a: Tensor, any_a: Tensor) -> Terms:
        """L_Sup + λ_R L_Unsup."""
        return {
            "L_Sup": misfit(self.R(x), a),
            "L_Unsup": self.stage.λ_R * misfit(self.R(self.G(any_a).detach()), any_a),
        }

    def generator(self, x: Tensor, a: Tensor, any_a: Tensor) -> Terms:
        """L_VAE + λ_c L_c + λ_reg L_Reg + λ_E L_E."""
        stage, generated = self.stage, self.G(any_a)
        L_c, L_Reg = misfit(self.R(generated), any_a), misfit(self.G(a), x)
        L_E = divergence(*self.posterior(generated))
        return {
            "L_VAE": total_loss(self.vae(x, a)),
            "L_c": stage.λ_c * L_c,
            "L_Reg": stage.λ_reg * L_Reg,
            "L_E": stage.λ_E * L_E,
        }


class SEZSL(Trained):
    """The VAE alone, then the regressor and the VAE in turn. Only the decoder is kept."""

    scores = False
    capturable = True

    λ_R: NonNegativeFloat = 0.1
    λ_c: NonNegativeFloat = 0.1
    λ_reg: NonNegativeFloat = 0.1
    λ_E: NonNegativeFloat = 0.1
    latent: PositiveInt = 50
    hidden: PositiveInt = 512
    lr: PositiveFloat = 1e-3
    steps: PositiveInt = 3000
    warm_up: float = Field(default=0.25, ge=0, lt=1, description="the share of the steps for the VAE alone")
    batch_size: PositiveInt = 128

    def build(self, problem: Problem) -> Decoder:
        return Decoder(problem, self.latent, self.hidden)

    def recipe(self, model: Decoder, context: Context) -> Recipe:
        model.features.fit(context.features)
        model.vectors.fit(context.seen_vectors)
        vectors, D = model.vectors(context.vectors), context.n_features
        E, R = _network(D, self.hidden, 2 * self.latent), _network(D, self.hidden, context.n_attributes)
        aids, objectives = nn.ModuleList([E, R]).to(context.device), Objectives(self, model, E, R)

        def real(batch: Batch) -> tuple[Tensor, Tensor]:
            return model.features(batch.features), vectors[batch.labels]

        def any_a() -> Tensor:
            return vectors[torch.randint(len(vectors), (self.batch_size,), device=context.device)]

        of_vae, of_R = adam([*model.parameters(), *E.parameters()], self.lr), adam(R.parameters(), self.lr)
        alone = Update("vae", lambda batch: objectives.vae(*real(batch)), of_vae)
        in_turn = [
            Update("regressor", lambda batch: objectives.regressor(*real(batch), any_a()), of_R),
            Update("generator", lambda batch: objectives.generator(*real(batch), any_a()), of_vae),
        ]
        warm_up = int(self.steps * self.warm_up)
        phases = [Phase(warm_up, [alone]), Phase(self.steps - warm_up, in_turn, cosine)]
        return Recipe(phases, self.batch_size, aids=aids)
