"""The other curve of the DSEN paper's Figure 4: full supervision in place of the division constraint.

The paper describes it in a sentence and the authors' code lacks it, so this is our reading. Only the second
term of Eq. 7 differs from DSEN: the classifier has outputs for the unseen classes too, and learns each pseudo
feature's label.
"""

from dataclasses import replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.dsen.losses import as_data
from models.dsen.network import DSEN
from models.dsen.stages import Heads
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Batch, Recipe, Terms
from orchestrator.training.stages import Scores


class FullySupervised(nn.Module):
    def __init__(self, dsen: DSEN, problem: Problem) -> None:
        super().__init__()
        self.dsen, self.n_seen = dsen, problem.n_seen
        dsen.p = nn.Linear(problem.n_features, problem.n_seen + problem.n_unseen)

    def pseudo_loss(self, features: Tensor) -> Tensor:
        """The cross-entropy of the U pseudo features, which take their length from the real ones (B, D)."""
        dsen = self.dsen
        assert dsen.p
        pseudo = as_data(dsen.embed(dsen.a_t, dsen.φ_t), dsen.head(features))
        return F.cross_entropy(dsen.p(pseudo), self.n_seen + torch.arange(len(pseudo), device=pseudo.device))

    def forward(self, features: Tensor) -> Scores:
        """The confidence is the figure's p̂: the highest probability among the seen classes."""
        scores = self.dsen(features)
        seen = scores.seen[:, : self.n_seen]
        return Scores(seen, scores.unseen, seen.amax(1))


class Supervised(Heads):
    """DSEN's heads and schedule, with α as the weight of the pseudo features' cross-entropy."""

    variant: Literal["default"] = "default"
    division: Literal[True] = True

    def build(self, problem: Problem) -> Any:
        return FullySupervised(super().build(problem), problem)

    def recipe(self, model: Any, context: Context) -> Recipe:
        recipe = Heads.recipe(self.replace(α=0), model.dsen, context)
        *seen_only, joint = recipe.phases
        (update,) = joint.updates

        def loss(batch: Batch) -> Terms:
            terms = update.loss(batch)
            assert not isinstance(terms, Tensor)
            # With α = 0 DSEN's own term for the unseen classes is 0, and the cross-entropy is added to it.
            pseudo = self.λ2 * self.α * model.pseudo_loss(batch.features)
            return {**terms, "L_ddc_unseen": terms["L_ddc_unseen"] + pseudo}

        return replace(recipe, phases=[*seen_only, replace(joint, updates=[replace(update, loss=loss)])])
