"""A softmax classifier for unseen classes, trained on the features that any generator makes for them.

A chain is `{..., "generator": <a stage with scores = False that builds a FeatureGenerator>, "classifier":
Classifier(), "offset": Offset()}`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from models.scaling import ROWS_AT_ONCE, Standardise
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Batch, Phase, Recipe, Terms, Update, adam, cosine
from orchestrator.training.stages import Scores, Trained

GENERATOR = "generator"


class FeatureGenerator(nn.Module, ABC):
    """Called in eval mode. It keeps nothing about the unseen classes, so it also serves new ones."""

    @abstractmethod
    def sample(self, vectors: Tensor) -> Tensor:
        """One random feature (N, D), on the real features' scale, for each class vector (N, A)."""

    def sample_between_domains(self, vectors: Tensor) -> Tensor:
        """The same in domains between the sources, if the generator knows of domains."""
        return self.sample(vectors)


def _head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    last = nn.Linear(hidden or inputs, outputs)
    # Generated features span few directions. Random weights along the others would never be corrected.
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last) if hidden else last


class SoftmaxClassifier(nn.Module):
    def __init__(self, problem: Problem, hidden: int) -> None:
        super().__init__()
        self.n_seen = problem.n_seen
        self.standardise = Standardise(problem.n_features)
        self.seen = _head(problem.n_features, hidden, problem.n_seen)
        self.unseen = _head(problem.n_features, hidden, problem.n_unseen)

    def logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S) and (B, U)."""
        x = self.standardise(features)
        return self.seen(x).float(), self.unseen(x).float()

    def forward(self, features: Tensor) -> Scores:
        return Scores.joint(torch.cat(self.logits(features), dim=1), self.n_seen)


class Classifier(Trained):
    """With `joint`, one softmax over real seen and generated unseen features, as in f-CLSWGAN.

    Without it the unseen head learns from generated features alone, as in COCOA, and the seen head learns to
    compete with it. The schedule and the share of generated features do not depend on how many real ones
    there are, so a small sample of those is enough to refit the stage for other unseen classes.
    """

    capturable = True

    joint: bool = True
    interpolate: bool = False  # generate between the source domains
    per_class: PositiveInt = 500
    hidden: NonNegativeInt = 0  # 0 is a linear classifier
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 256  # real features, and as many generated

    def check(self, earlier: Mapping[str, Stage], n_domains: int) -> None:
        if GENERATOR not in earlier:
            raise UserError(f"The classifier on generated features needs an earlier stage named {GENERATOR}.")

    def build(self, problem: Problem) -> SoftmaxClassifier:
        return SoftmaxClassifier(problem, self.hidden)

    @torch.no_grad()
    def generate(self, context: Context) -> tuple[Tensor, Tensor]:
        """Features (U * per_class, D), and their labels counted from 0."""
        generator = context.model(GENERATOR)
        assert isinstance(generator, FeatureGenerator)
        sample = generator.sample_between_domains if self.interpolate else generator.sample
        labels = torch.arange(context.n_unseen, device=context.device).repeat(self.per_class)
        parts = [sample(context.unseen_vectors[part]) for part in labels.split(ROWS_AT_ONCE)]
        return torch.cat(parts).float(), labels

    def recipe(self, model: SoftmaxClassifier, context: Context) -> Recipe:
        model.standardise.fit(context.features)
        generated, labels = self.generate(context)
        S, U = context.n_seen, context.n_unseen

        def loss(batch: Batch) -> Terms:
            B = len(batch.labels)
            drawn = torch.randint(len(labels), (self.batch_size,), device=context.device)
            seen, unseen = model.logits(torch.cat([batch.features, generated[drawn]]))
            logits = torch.cat([seen, unseen if self.joint else unseen.detach()], dim=1)
            terms = {
                "real": S * F.cross_entropy(logits[:B], batch.labels) / (S + U),
                "generated": U * F.cross_entropy(logits[B:], S + labels[drawn]) / (S + U),
            }
            if not self.joint:
                terms["unseen_head"] = F.cross_entropy(unseen[B:], labels[drawn])
            return terms

        optimizer = adam(model.parameters(), self.lr, betas=(0.5, 0.999), weight_decay=self.weight_decay)
        return Recipe([Phase(self.steps, [Update("total", loss, optimizer)], cosine)], self.batch_size)
