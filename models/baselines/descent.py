"""The training that the baselines with a single optimiser share."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from orchestrator.training.context import Context
from orchestrator.training.recipe import Batch, Loss, Phase, Recipe, Terms, Update, adam, cosine, total_loss
from orchestrator.training.stages import Trained


class Descent(Trained):
    """Adam with cosine decay on `loss` + weight_decay / 2 ‖θ‖², in place of each paper's own optimiser.

    A subclass writes `loss`, or `terms` if its loss has several.
    """

    capturable = True

    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 256

    def prepare(self, model: Any, context: Context) -> None:
        """Fill in what the model needs to know about the training features."""

    def terms(self, model: Any, x: Tensor, y: Tensor) -> Terms:
        """The loss's weighted terms by name, for features (B, D) and labels (B,)."""
        raise NotImplementedError(f"{type(self).__name__} must define `loss` or `terms`")

    def loss(self, model: Any, x: Tensor, y: Tensor) -> Tensor:
        """A scalar, for features (B, D) and labels (B,)."""
        return total_loss(self.terms(model, x, y))

    def recipe(self, model: Any, context: Context) -> Recipe:
        # A subclass's own `loss` is what trains, even if the class that it extends has terms.
        objective = self.terms if type(self).loss is Descent.loss else self.loss

        def loss(batch: Batch) -> Loss:
            return objective(model, batch.features, batch.labels)

        self.prepare(model, context)
        update = Update("total", loss, adam(model.parameters(), self.lr, weight_decay=self.weight_decay))
        return Recipe([Phase(self.steps, [update], cosine)], self.batch_size)
