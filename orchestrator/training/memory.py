"""Finding out, from a few images, whether a backbone's batch will fit on the GPU.

It is measured beforehand because running out cannot be undone: the trial's other workers would wait for ever.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from orchestrator.training.backbone import TrainableBackbone

FEW_IMAGES = 2
# The rest is for the backward pass's own tensors, cuDNN's workspaces, and validation beside a CUDA graph.
SHARE_FOR_ACTIVATIONS = 2 / 3
COPIES_OF_WEIGHTS = 3  # their gradients, and Adam's two moments


@dataclass
class Footprint:
    """What the backbones did during one loss."""

    activations: int = 0  # the bytes that they would keep for the backward pass
    is_finite: bool = True


def measure(loss: Callable[[], object], backbones: Sequence[TrainableBackbone]) -> Footprint:
    """Call `loss`, with each pass through a backbone cut down to a few images. Buffers may change."""
    found = Footprint()
    for backbone in backbones:
        backbone.stand_in = partial(_encode_few, backbone, found)
    try:
        loss()
    finally:
        for backbone in backbones:
            backbone.stand_in = None
    return found


def room_for_activations(free: int, modules: nn.Module) -> float:
    weights = sum(parameter.nbytes for parameter in modules.parameters())
    return SHARE_FOR_ACTIVATIONS * (free - COPIES_OF_WEIGHTS * weights)


def _encode_few(backbone: TrainableBackbone, found: Footprint, images: Tensor, total: int) -> Tensor:
    """Two sizes of batch tell what an image costs, apart from the weights that a pass keeps too."""
    _, small = _encode_counting(backbone, _cycled(images, FEW_IMAGES))
    features, large = _encode_counting(backbone, _cycled(images, 2 * FEW_IMAGES))
    found.activations += small + (large - small) * (len(images) - FEW_IMAGES) // FEW_IMAGES
    found.is_finite &= bool(features.isfinite().all())
    return _cycled(features.float(), total)


def _cycled(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def _encode_counting(backbone: TrainableBackbone, images: Tensor) -> tuple[Tensor, int]:
    """The features, and the bytes that autograd keeps for them."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda each: each), backbone.precision(images.device):
        features = backbone.network(images)
    return features, sum(kept.values())
