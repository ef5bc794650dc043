"""Small samples of features, which final runs store for figures and for adding classes later."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.training.context import Context

REAL_CLASSES, REAL_EACH = 10, 40
GENERATED_CLASSES, GENERATED_EACH = 3, 30  # each for every source domain
TRAINING_EACH = 20


def _some(items: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Up to `count` of the items: the same for every method and seed, so that figures can be compared."""
    return np.sort(np.random.default_rng(0).permutation(items)[:count])


def real_sample(features: Tensor, labels: NDArray[np.int64], n_seen: int) -> dict[str, Tensor]:
    """Test features of a few unseen classes. A model that is trained on everything has none."""
    classes = _some(np.unique(labels[labels >= n_seen]), REAL_CLASSES)
    if not len(classes):
        return {}
    rows = np.concatenate([_some(np.flatnonzero(labels == label), REAL_EACH) for label in classes])
    return {"real/features": features[torch.from_numpy(rows)], "real/labels": torch.from_numpy(labels[rows])}


def training_sample(context: Context) -> dict[str, Tensor]:
    """A few training samples of every seen class, and at least one of every domain."""
    labels, domains = context.labels.cpu().numpy(), context.domains.cpu().numpy()
    picks = [_some(np.flatnonzero(labels == label), TRAINING_EACH) for label in np.unique(labels)]
    rows = torch.from_numpy(np.union1d(np.concatenate(picks), np.unique(domains, return_index=True)[1]))
    return {
        "features": context.features[rows],
        "labels": context.labels[rows],
        "domains": context.domains[rows],
    }


def generated_sample(context: Context, generate: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Tensor]:
    """Features of a few unseen classes in every source domain, from `generate(class vectors, domains)`."""
    classes = _some(np.arange(context.n_unseen) + context.n_seen, GENERATED_CLASSES)
    pairs = torch.cartesian_prod(torch.from_numpy(classes), torch.arange(context.n_domains))
    labels, domains = pairs.repeat_interleave(GENERATED_EACH, dim=0).to(context.device).T
    features = generate(context.vectors[labels], domains).float()
    return {"generated/features": features, "generated/labels": labels, "generated/domains": domains}
