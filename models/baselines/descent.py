"""The training that the baselines with a single loss share."""

from abc import abstractmethod
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from orchestrator.training.context import Context
from orchestrator.training.recipe import Batch, Phase, Recipe, Update, adam, cosine
from orchestrator.training.stages import Trained


class Descent(Trained):
    """Adam with cosine decay on `loss` + weight_decay / 2 ‖θ‖², in place of each paper's own optimiser."""

    capturable = True

    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 256

    def prepare(self, model: Any, context: Context) -> None:
        """Fill in what the model needs to know about the training features."""

    @abstractmethod
    def loss(self, model: Any, x: Tensor, y: Tensor) -> Tensor:
        """A scalar, for features (B, D) and labels (B,)."""

    def recipe(self, model: Any, context: Context) -> Recipe:
        def loss(batch: Batch) -> Tensor:
            return self.loss(model, batch.features, batch.labels)

        self.prepare(model, context)
        update = Update("total", loss, adam(model.parameters(), self.lr, weight_decay=self.weight_decay))
        return Recipe([Phase(self.steps, [update], cosine)], self.batch_size)
