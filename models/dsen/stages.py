"""DSEN's chain: heads on a fixed backbone, end-to-end fine-tuning, and the gate."""

from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import nn

from models.dsen.losses import Objective
from models.dsen.network import DSEN, Rescale, Variant
from orchestrator.core.stage import Threshold
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Phase, Recipe, Update, adam, constant, cosine, tenfold_drops
from orchestrator.training.stages import EndToEnd, Trained

BETAS = (0.5, 0.999)


class Heads(Trained):
    """The first stage. The switches give the ablations: S2V is φ_c alone, DSP lacks the division."""

    capturable = True

    variant: Variant = "default"
    λ1: NonNegativeFloat = 5.0
    λ2: NonNegativeFloat = 1.0
    α: NonNegativeFloat = 0.1
    lr: PositiveFloat = 1e-3
    φ_c: bool = True
    φ_s: bool = True
    φ_t: bool = True
    division: bool = True
    hidden: PositiveInt = 1024
    steps: PositiveInt = 200
    batch_size: PositiveInt = 1024
    warm_up: float = Field(
        default=2 / 3, ge=0, lt=1, description="the share of the steps before φ_t is started"
    )
    joint_lr_factor: PositiveFloat = 0.1
    # Adam would move φ_t at full speed on Eq. 5's faint gradient, away from the φ_s that it was copied from.
    φ_t_lr_factor: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 5e-5

    @model_validator(mode="after")
    def _every_class_has_a_projection(self) -> Self:
        if not (self.φ_c or (self.φ_s and self.φ_t)):
            raise ValueError("without φ_c, both φ_s and φ_t are needed")
        return self

    def identity(self) -> dict[str, Any]:
        """The settings, marked "rescaled" so that stored results of unscaled features are not reused."""
        return self.settings() if self.variant == "default" else {**self.settings(), "rescaled": True}

    def build(self, problem: Problem) -> DSEN:
        switches = {"φ_c": self.φ_c, "φ_s": self.φ_s, "φ_t": self.φ_t, "division": self.division}
        return DSEN(problem, self.variant, self.hidden, **switches)

    def optimizer(self, model: DSEN, lr: float, backbone: dict[str, Any]) -> torch.optim.Adam:
        # φ_t gets so little gradient that Adam's coupled decay erases it.
        decay = 0.0 if self.variant == "default" else self.weight_decay

        def of(*modules: nn.Module | None) -> list[nn.Parameter]:
            return [parameter for module in modules if module for parameter in module.parameters()]

        groups = [
            {"params": of(model.φ_c, model.φ_s, model.φ_sr), "weight_decay": decay},
            {"params": of(model.φ_t), "weight_decay": decay, "lr": lr * self.φ_t_lr_factor},
            {"params": of(model.head, model.p)},
            backbone,
        ]
        return adam(groups, lr, betas=BETAS, weight_decay=self.weight_decay)

    def update(
        self, model: DSEN, context: Context, lr: float, backbone_lr: float = 0.0, *, seen_only: bool = False
    ) -> Update:
        objective = Objective(model, self.variant, self.λ1, self.λ2, self.α)
        optimizer = self.optimizer(model, lr, {"params": context.encoder.parameters(), "lr": backbone_lr})
        return Update(
            "total",
            lambda batch: objective.terms(batch.features, batch.labels, seen_only=seen_only),
            optimizer,
        )

    def phases(self, model: DSEN, context: Context, backbone_lr: float = 0.0) -> list[Phase]:
        """The seen terms alone, then φ_t as a copy of φ_s and every term."""
        warm_up, slower = int(self.steps * self.warm_up), self.joint_lr_factor
        first = self.update(model, context, self.lr, backbone_lr, seen_only=True)
        second = self.update(model, context, self.lr * slower, backbone_lr * slower)
        schedule = constant if self.variant == "paper" else cosine
        return [
            Phase(warm_up, [first], constant),
            Phase(self.steps - warm_up, [second], schedule, model.transfer),
        ]

    def recipe(self, model: DSEN, context: Context) -> Recipe:
        if isinstance(model.head, Rescale):
            model.head.fit(context.features)
            return Recipe(self.phases(model, context), self.batch_size)
        update = self.update(model, context, self.lr)
        _absorb_factor(Rescale.factor_for(context.features).item(), model.head[0], update.optimizer)
        return Recipe([Phase(self.steps, [update], tenfold_drops(1 / 3, 2 / 3))], self.batch_size)


class FineTune(EndToEnd):
    """The second stage: Eq. 9 over the backbone too. The variant and λ1 are the heads'."""

    capturable = True

    λ2: NonNegativeFloat = 1.0
    α: NonNegativeFloat | None = Field(default=None, description="None keeps the heads' value")
    lr: PositiveFloat = 1e-5
    heads_lr: PositiveFloat = Field(default=3e-4, description="in the default variant; the others use lr")
    epochs: PositiveFloat = 30
    batch_size: PositiveInt = 16

    def build(self, problem: Problem) -> DSEN:
        return _heads(problem).build(problem)

    def recipe(self, model: DSEN, context: Context) -> Recipe:
        model.load_state_dict(context.model("heads").state_dict())
        heads, steps = _heads(context), context.steps(self.epochs, self.batch_size)
        heads = heads.replace(
            λ2=self.λ2, α=heads.α if self.α is None else self.α, lr=self.heads_lr, steps=steps
        )
        if heads.variant == "default":
            # The features move and φ_t meets no image, so it must be started from φ_s once more.
            model.await_transfer()
            phases = heads.phases(model, context, self.lr)
        else:
            drops = range(30, int(self.epochs), 30) if heads.variant == "released" else ()
            schedule = tenfold_drops(*(epoch / self.epochs for epoch in drops))
            phases = [Phase(steps, [heads.update(model, context, self.lr, self.lr)], schedule)]
        return Recipe(phases, self.batch_size, reports=max(round(self.epochs), 1))


class Gate(Threshold):
    """Eq. 8: the classifier answers when its highest probability exceeds τ."""

    field = "τ"

    τ: float = Field(default=0.8, ge=0, le=1)


def _absorb_factor(factor: float, layer: Any, optimizer: torch.optim.Optimizer) -> None:
    """Train the linear `layer` exactly as if its inputs were multiplied by `factor`.

    The released network has no place for the factor, so the layer's weight carries it. That weight starts
    and moves `factor` times as far, and its gradient is `factor` times smaller.
    """
    layer.weight.data *= factor
    for group in optimizer.param_groups:
        group["params"] = [each for each in group["params"] if each is not layer.weight]
    lr, eps, decay = (optimizer.defaults[name] for name in ("lr", "eps", "weight_decay"))
    optimizer.add_param_group(
        {"params": [layer.weight], "lr": lr * factor, "eps": eps / factor, "weight_decay": decay / factor**2}
    )


def _heads(problem: Problem) -> Heads:
    heads = problem.earlier["heads"]
    assert isinstance(heads, Heads)
    return heads
