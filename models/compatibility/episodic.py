"""EpiFCR (Li et al. 2019), with a semantic projector in the place of each classifier."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.compatibility.network import projection
from models.compatibility.parts import Part, Shared
from orchestrator.training.recipe import Batch, Terms

WARM_UP = 1 / 6  # the share of training in which the specialists are too poor to learn from


def next_domains(size: int, K: int, device: torch.device) -> Tensor:
    """An order (B,) of a balanced batch in which each of the K blocks holds another domain than its own."""
    shift = torch.randint(1, K, (), device=device)
    return (torch.arange(size, device=device) + shift * (size // K)) % size


class EpiFCR(Part):
    """Each domain j has a specialist, an extractor f_j and a projector p_j trained on that domain alone.

    Samples of a domain i ≠ j then pass through (F) the shared f and a fixed p_j, and (C) a fixed f_j and the
    shared p. (R) All pass through the shared f and a fixed random projector.
    """

    def __init__(self, shared: Shared, λ_F: float, λ_C: float, λ_R: float) -> None:
        super().__init__(shared)
        self.λ_F, self.λ_C, self.λ_R = λ_F, λ_C, λ_R
        context, K = shared.context, shared.context.n_domains
        # In a plain list, since the loop saves the context's encoders itself.
        self.encoders = [context.new_encoder() for _ in range(K)]
        self.adapters = nn.ModuleList(copy.deepcopy(shared.model.adapter) for _ in range(K))
        self.projectors = nn.ModuleList(
            projection(context.n_features, context.n_attributes) for _ in range(K)
        )
        self.random = projection(context.n_features, context.n_attributes).requires_grad_(False)

    def extract(self, inputs: Tensor) -> Tensor:
        """Block j through f_j."""
        blocks = zip(self.encoders, self.adapters, inputs.chunk(len(self.encoders)), strict=True)
        standardise = self.shared.model.standardise
        return torch.cat([adapter(standardise(encoder(block))) for encoder, adapter, block in blocks])

    def project(self, f: Tensor, *, fixed: bool) -> Tensor:
        """Block j through p_j."""
        blocks = zip(self.projectors, f.chunk(len(self.projectors)), strict=True)
        return torch.cat(
            [F.linear(x, *(w.detach() if fixed else w for w in p.parameters())) for p, x in blocks]
        )

    def specialists(self, batch: Batch) -> Tensor:
        """The sum of the domain-specific losses: each specialist's, on its own domain."""
        projected = self.project(self.extract(batch.inputs), fixed=False)
        return len(self.encoders) * self.shared.loss(projected, batch.labels)

    def episodes(self, batch: Batch, f: Tensor) -> Terms:
        """The F, C and R terms. They train the shared model alone."""
        loss, order = self.shared.loss, next_domains(len(f), len(self.encoders), f.device)
        with torch.no_grad():
            foreign = self.extract(batch.inputs[order])
        L_F = loss(self.project(f[order], fixed=True), batch.labels[order])
        L_C = loss(self.shared.model.p(foreign), batch.labels[order])
        L_R = loss(self.random(f), batch.labels)
        is_warm = batch.progress >= WARM_UP
        return {
            "L_F": torch.where(is_warm, self.λ_F * L_F, 0),
            "L_C": torch.where(is_warm, self.λ_C * L_C, 0),
            "L_R": self.λ_R * L_R,
        }

    def forward(self, batch: Batch, f: Tensor) -> Terms:
        return {**self.episodes(batch, f), "L_DS": self.specialists(batch)}
