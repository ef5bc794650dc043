"""How a trained stage describes its training."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator.training.backbone import TrainableBackbone
from orchestrator.training.context import Context
from orchestrator.training.parallel import gather

Schedule = Callable[[float], float]  # from the share of the phase that is done to a factor on the rate
Terms = Mapping[str, Tensor]  # the named parts of a loss: scalars, each already multiplied by its weight
Loss = Tensor | Terms


def total_loss(loss: Loss) -> Tensor:
    """The scalar to minimise: the loss itself, or the sum of its terms."""
    if isinstance(loss, Tensor):
        return loss
    if not isinstance(loss, Mapping) or not loss:
        raise TypeError(f"A loss must be a tensor or a mapping of one or more named terms, not {loss!r}.")
    for name, term in loss.items():
        if not isinstance(term, Tensor) or term.dim() != 0:
            found = f"has the shape {tuple(term.shape)}" if isinstance(term, Tensor) else f"is {term!r}"
            raise TypeError(f"The term {name!r} of a loss must be a scalar tensor, but it {found}.")
    first, *rest = loss.values()
    return sum(rest, first)


class Batch:
    """B training samples. It is always the whole batch, however many workers share the backbone's work."""

    def __init__(self, context: Context, positions: Tensor, progress: Tensor, pixels: Tensor | None) -> None:
        self._context, self._pixels = context, pixels
        self.positions = positions  # (B,) in the training set
        self.progress = progress  # the share of the phase that is done, a scalar on the device

    @cached_property
    def labels(self) -> Tensor:
        return self._context.labels[self.positions]

    @cached_property
    def domains(self) -> Tensor:
        return self._context.domains[self.positions]

    @cached_property
    def inputs(self) -> Tensor:
        """What the encoder takes: images (B, 3, H, W) in [0, 1], or features if the backbone is frozen."""
        if self._pixels is None:
            return self._context.features.index_select(0, self.positions)
        return gather(self._pixels, len(self.positions)) / 255

    @cached_property
    def features(self) -> Tensor:
        """(B, D): `context.encoder(inputs)`, without sending the images to every worker."""
        encoder = self._context.encoder
        if self._pixels is None:
            return self.inputs
        assert isinstance(encoder, TrainableBackbone)
        return encoder.encode_share(self._pixels / 255, len(self.positions))


@dataclass(frozen=True)
class Update:
    """One optimiser's turn: `repeats` steps, each on a fresh batch. Only its parameters get gradients.

    `loss` gives a scalar, or named terms that the loop adds up and records one by one.
    """

    name: str
    loss: Callable[[Batch], Loss]
    optimizer: torch.optim.Optimizer
    repeats: int = 1


def constant(progress: float) -> float:
    return 1.0


def cosine(progress: float) -> float:
    """Half a cosine wave, from 1 down to 0."""
    return (1 + math.cos(math.pi * progress)) / 2


def tenfold_drops(*at: float) -> Schedule:
    """Divides the rate by ten at each of these shares of the phase."""
    return lambda progress: 0.1 ** len([point for point in at if progress >= point])


@dataclass(frozen=True)
class Phase:
    """`steps` passes through the updates, in order. `before` runs once, ahead of the first."""

    steps: int
    updates: Sequence[Update]
    schedule: Schedule = constant
    before: Callable[[], None] | None = None


@dataclass(frozen=True)
class Recipe:
    """Random numbers may come from torch's default generators, which the loop seeds for each step."""

    phases: Sequence[Phase]
    batch_size: int
    balanced: bool = False  # equally many samples of each domain, laid out domain by domain
    aids: nn.Module = field(default_factory=nn.Module)  # trained and checkpointed, but not part of the result
    reports: int = 5  # how often the losses are recorded and, in a search, the model validated

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)


def _groups(parameters: Iterable[Any]) -> list[dict[str, Any]]:
    """Groups without their frozen parameters, and without the empty ones that a frozen backbone leaves."""
    listed = list(parameters)
    groups = listed if isinstance(listed[0], dict) else [{"params": listed}]
    groups = [{**group, "params": [p for p in group["params"] if p.requires_grad]} for group in groups]
    return [group for group in groups if group["params"]]


def adam(
    parameters: Iterable[Any], lr: float, *, decoupled: bool = False, **options: Any
) -> torch.optim.Adam:
    """Fused Adam, or AdamW if `decoupled`, that a CUDA graph can hold. It takes parameters or groups."""
    groups = _groups(parameters)
    on_gpu = groups[0]["params"][0].is_cuda
    return torch.optim.Adam(
        groups, lr, fused=True, capturable=on_gpu, decoupled_weight_decay=decoupled, **options
    )


def sgd(parameters: Iterable[Any], lr: float, **options: Any) -> torch.optim.SGD:
    """Fused SGD that a CUDA graph can hold. It takes parameters or groups."""
    return torch.optim.SGD(_groups(parameters), lr, fused=True, **options)
