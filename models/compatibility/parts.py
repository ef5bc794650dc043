"""What a regulariser is, and the two simplest: rotation prediction and DANN."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.compatibility.network import Projector
from orchestrator.training.context import Context
from orchestrator.training.recipe import Batch, Loss, Terms


@dataclass(frozen=True)
class Shared:
    """The model that the parts regularise."""

    context: Context
    model: Projector
    criterion: Callable[[Tensor, Tensor], Tensor]  # from scores (B, S) and labels to losses (B,)

    def f(self, inputs: Tensor) -> Tensor:
        return self.model.f(self.context.encoder(inputs))

    def loss(self, projected: Tensor, labels: Tensor) -> Tensor:
        """The compatibility loss of p(f), (B, A)."""
        return self.criterion(self.model.seen_scores(projected), labels).mean()


class Part(nn.Module, ABC):
    """An addition to the loss. Its parameters train with the model and are then dropped."""

    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.shared = shared

    @abstractmethod
    def forward(self, batch: Batch, f: Tensor) -> Loss:
        """The weighted term, or several by name, given the batch's features f (B, D)."""

    def terms(self, batch: Batch, f: Tensor) -> Terms:
        """The same by name. A single term is named after the part's class."""
        loss = self(batch, f)
        return {type(self).__name__: loss} if isinstance(loss, Tensor) else loss


def rotate(images: Tensor, turns: Tensor) -> Tensor:
    """Each square image (B, 3, H, H) by its own number of quarter turns (B,), in fixed shapes."""
    rotated = images
    for k in (1, 2, 3):
        rotated = torch.where(turns.view(-1, 1, 1, 1) == k, images.rot90(k, (2, 3)), rotated)
    return rotated.contiguous(memory_format=torch.channels_last)


class Rotation(Part):
    """R(f) of COCOA's Eq. 1 (Gidaris et al. 2018): tell how far a second copy of each image was turned."""

    def __init__(self, shared: Shared, weight: float) -> None:
        super().__init__(shared)
        self.weight = weight
        self.head = nn.Linear(shared.context.n_features, 4)

    def forward(self, batch: Batch, f: Tensor) -> Tensor:
        turns = torch.randint(4, (len(f),), device=f.device)
        return self.weight * F.cross_entropy(self.head(self.shared.f(rotate(batch.inputs, turns))), turns)


def reverse_gradient(x: Tensor, strength: Tensor) -> Tensor:
    """x itself, with its gradient multiplied by -strength."""
    return x.detach() - strength * (x - x.detach())


def ramp(progress: Tensor) -> Tensor:
    """From 0 to nearly 1, so that an untrained adversary does no harm."""
    return 2 / (1 + torch.exp(-10 * progress)) - 1


class DANN(Part):
    """Ganin et al. 2016, among the source domains: f learns to defeat a classifier of domains."""

    HIDDEN = 256

    def __init__(self, shared: Shared, weight: float) -> None:
        super().__init__(shared)
        self.weight = weight
        D, H, K = shared.context.n_features, self.HIDDEN, shared.context.n_domains
        self.adversary = nn.Sequential(
            nn.Linear(D, H), nn.ReLU(), nn.Linear(H, H), nn.ReLU(), nn.Linear(H, K)
        )

    def forward(self, batch: Batch, f: Tensor) -> Tensor:
        logits = self.adversary(reverse_gradient(f, self.weight * ramp(batch.progress)))
        return F.cross_entropy(logits, batch.domains)
