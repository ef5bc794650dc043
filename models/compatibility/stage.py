"""The stage that trains f and p. Its defaults are CuMix's recipe for DomainNet, without the mixing."""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from models.compatibility.episodic import EpiFCR
from models.compatibility.losses import LOSSES, LossName
from models.compatibility.mixing import Curriculum, Mixing
from models.compatibility.network import Projector
from models.compatibility.parts import DANN, Part, Rotation, Shared
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.training.context import Context, Problem
from orchestrator.training.recipe import Batch, Loss, Phase, Recipe, Update, adam, sgd, tenfold_drops
from orchestrator.training.stages import EndToEnd


class Compatibility(EndToEnd):
    """COCOA's Eq. 1 with a choice of loss. A part is on when its weight is above 0, and any parts combine."""

    capturable = True

    loss: LossName = "spnet"
    margin: PositiveFloat = 1.0
    adapter: NonNegativeInt = 0  # the hidden width of a residual block before p; 0 is none

    rotation: NonNegativeFloat = 0.0
    dann: NonNegativeFloat = 0.0
    λ_F: NonNegativeFloat = 0.0  # EpiFCR's three terms
    λ_C: NonNegativeFloat = 0.0
    λ_R: NonNegativeFloat = 0.0
    η_I: NonNegativeFloat = 0.0  # mixed images
    η_F: NonNegativeFloat = 0.0  # mixed features
    β_max: PositiveFloat = 1.0
    N: NonNegativeFloat = 0.0  # epochs in each half of CuMix's curriculum; 0 is plain mixup

    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: PositiveFloat = 1e-3
    backbone_lr_factor: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 5e-5
    epochs: PositiveFloat = 8  # passes over the smallest domain
    steps: PositiveInt | None = None  # if given, the epochs are equal parts of these
    batch_size: PositiveInt = 120
    augmentation: Literal["none", "crop", "resized_crop"] = "none"

    @property
    def episodic(self) -> bool:
        return bool(self.λ_F or self.λ_C or self.λ_R)

    def check(self, earlier: Mapping[str, Stage], n_domains: int) -> None:
        if self.rotation and not self.train_backbone:
            raise UserError(
                "Rotation prediction only shapes the backbone, so it cannot apply to a frozen one. "
                "Leave out --frozen, or set rotation=0."
            )
        for name, used in {"DANN": self.dann, "EpiFCR": self.episodic}.items():
            if used and n_domains < 2:
                raise UserError(f"{name} compares source domains, and this data has only one to train on.")
            if used and not (self.train_backbone or self.adapter):
                raise UserError(f"{name} trains the features, so a frozen backbone needs an adapter above 0.")

    def build(self, problem: Problem) -> Projector:
        return Projector(problem, self.adapter)

    def parts(self, shared: Shared) -> list[Part]:
        parts: list[Part] = []
        if self.rotation:
            parts.append(Rotation(shared, self.rotation))
        if self.dann:
            parts.append(DANN(shared, self.dann))
        if self.episodic:
            parts.append(EpiFCR(shared, self.λ_F, self.λ_C, self.λ_R))
        if self.η_I or self.η_F:
            curriculum = Curriculum(self.N, self.epochs) if self.N else None
            parts.append(Mixing(shared, self.η_I, self.η_F, self.β_max, curriculum))
        return parts

    def make_optimizer(self, heads: nn.Module, encoders: nn.Module) -> torch.optim.Optimizer:
        groups = [
            {"params": heads.parameters()},
            {"params": encoders.parameters(), "lr": self.lr * self.backbone_lr_factor},
        ]
        if self.optimizer == "adam":
            return adam(groups, self.lr, weight_decay=self.weight_decay)
        return sgd(groups, self.lr, momentum=0.9, nesterov=True, weight_decay=self.weight_decay)

    def recipe(self, model: Projector, context: Context) -> Recipe:
        if not self.train_backbone:
            model.standardise.fit(context.features)
        shared = Shared(context, model, lambda scores, y: LOSSES[self.loss](scores, y, self.margin))
        parts = self.parts(shared)
        aids = nn.ModuleList(parts).to(context.device)

        def loss(batch: Batch) -> Loss:
            f = model.f(batch.features)
            terms = {"compatibility": shared.loss(model.p(f), batch.labels)}
            for part in parts:
                for name, term in part.terms(batch, f).items():
                    terms[name] = terms[name] + term if name in terms else term
            return terms if parts else terms["compatibility"]

        optimizer = self.make_optimizer(nn.ModuleList([model, aids]), nn.ModuleList(context.encoders))
        steps = self.steps or context.steps(self.epochs, self.batch_size, balanced=True)
        phase = Phase(steps, [Update("total", loss, optimizer)], tenfold_drops(3 / 4))
        return Recipe([phase], self.batch_size, balanced=True, aids=aids, reports=max(round(self.epochs), 1))
