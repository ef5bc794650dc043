"""DSEN's objective, as the paper writes it (Eq. 4-9) and as the authors' code computes it."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from models.dsen.network import DSEN, Variant, cosines
from orchestrator.training.recipe import Terms, total_loss


def alignment(f: Tensor, labels: Tensor, embeddings: Tensor) -> Tensor:
    """Eq. 4's terms, (B,)."""
    return -cosines(f, embeddings).gather(1, labels[:, None])[:, 0].float()


def log_max_probability(logits: Tensor) -> Tensor:
    """The second term of Eq. 7, (U,). It is lowest when the distribution is flat."""
    return logits.float().log_softmax(1).amax(1)


@dataclass(frozen=True)
class Objective:
    model: DSEN
    variant: Variant
    λ1: float
    λ2: float
    α: float

    def __call__(self, features: Tensor, labels: Tensor, *, seen_only: bool = False) -> Tensor:
        """Eq. 9 for features (B, D)."""
        return total_loss(self.terms(features, labels, seen_only=seen_only))

    def terms(self, features: Tensor, labels: Tensor, *, seen_only: bool = False) -> Terms:
        """Eq. 9's weighted terms. `seen_only` leaves out those that use unseen attributes."""
        features = self.model.head(features)
        if self.variant == "released":
            return self._released(features, labels)
        model, literal = self.model, self.variant == "paper"
        reduce = torch.sum if literal else torch.mean
        e_s = model.embed(model.a_s, model.φ_s)
        e_t = None if seen_only else model.embed(model.a_t, model.φ_t)
        terms = {"L_svs": reduce(alignment(features, labels, e_s))}  # Eq. 4

        if model.φ_sr is not None:  # Eq. 5
            terms["L_sr_seen"] = self.λ1 * reduce((model.φ_sr(e_s) - model.a_s) ** 2)
            if e_t is not None:
                terms["L_sr_unseen"] = self.λ1 * reduce((model.φ_sr(e_t) - model.a_t) ** 2)

        if model.p is not None:  # Eq. 7
            entropies = F.cross_entropy(model.p(features), labels, reduction="none")
            terms["L_ddc_seen"] = self.λ2 * reduce(entropies)
            if e_t is not None:
                pseudo = e_t if literal else as_data(e_t, features)
                terms["L_ddc_unseen"] = self.λ2 * (self.α * reduce(log_max_probability(model.p(pseudo))))
        return terms

    def _released(self, f: Tensor, labels: Tensor) -> Terms:
        model, n_seen = self.model, len(self.model.a_s)
        e_s = model.embed(model.a_s, model.φ_s)
        e_t = model.embed(torch.cat([model.a_s, model.a_t]), model.φ_t)
        terms = {"L_svs": 2 + alignment(f, labels, e_s).mean() + alignment(f, labels, e_t).mean()}
        if model.φ_sr is not None:
            terms["L_sr_seen"] = self.λ1 * F.mse_loss(model.φ_sr(e_s).float(), model.a_s)
            terms["L_sr_unseen"] = self.λ1 * F.mse_loss(model.φ_sr(e_t[n_seen:]).float(), model.a_t)
        if model.p is not None:
            log_unseen_mass = model.p(e_t).float().log_softmax(1)[:, n_seen:].logsumexp(1) / math.log(10)
            terms["L_ddc_seen"] = self.λ2 * F.cross_entropy(model.p(f), labels)
            terms["L_ddc_unseen"] = -self.λ2 * (self.α * log_unseen_mass.mean())
        return terms


def as_data(embeddings: Tensor, features: Tensor) -> Tensor:
    """Pseudo features at the real ones' mean length, which a cosine loss leaves free.

    They are detached, or the cheapest way to flatten the classifier would be to destroy them.
    """
    return F.normalize(embeddings.detach().float(), dim=1) * features.detach().norm(dim=1).mean()
