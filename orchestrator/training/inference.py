"""Features from images, and predictions from features."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from orchestrator.core.metrics import Predictions
from orchestrator.training import heartbeat
from orchestrator.training.device import Precision, autocast
from orchestrator.training.parallel import gather, own_share
from orchestrator.training.pixels import Pixels, ahead

PREDICTION_BATCH = 8192
# Pixels a batch: on a CPU, few enough for the activations to stay in the cache.
EXTRACTION_PIXELS = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}


class Diverged(Exception):
    """A loss or score is not finite."""


@torch.no_grad()
def extract(network: nn.Module, pixels: Pixels, rows: NDArray[np.int64], precision: Precision) -> Tensor:
    """The features (len(rows), D) of these images, in float32. The workers of one trial share the work."""
    network.eval()
    # A worker that is left without rows still encodes one image, to learn how wide the features are.
    own = rows[own_share()]
    todo = own if len(own) else rows[:1]
    size = max(EXTRACTION_PIXELS[pixels.device.type] // pixels.size**2, 1)
    batches = ahead(pixels.centred, (todo[i : i + size] for i in range(0, len(todo), size)), pixels.device)
    parts = []
    with autocast(pixels.device, precision):
        for images in batches:
            parts.append(network(images / 255).float())
            heartbeat.beat()
    return gather(torch.cat(parts)[: len(own)], len(rows))


@torch.no_grad()
def predict(model: nn.Module, features: Tensor, n_seen: int) -> Predictions:
    """The model's answers. It always runs in float32, so that a saved model repeats them."""
    model.eval()
    parts = []
    for chunk in features.split(PREDICTION_BATCH):
        scores = model(chunk)
        if (
            any(each.isnan().any() for each in vars(scores).values())
            or not scores.confidence.isfinite().all()
        ):
            raise Diverged("the model's scores are not finite")
        parts.append((scores.seen.argmax(1), scores.unseen.argmax(1) + n_seen, scores.confidence.double()))
    return Predictions(*(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)))
