from dataclasses import replace

import numpy as np
import torch

from models.baselines.eszsl import ESZSL
from models.baselines.gram import Gram
from models.baselines.sae import SAE
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.stages import Solved
from tests.toys import make_context


def fit(stage, context):
    """The stage's finished module, without a workspace."""
    torch.manual_seed(0)
    if isinstance(stage, ESZSL | SAE):
        products = fit(Gram(unit_length=isinstance(stage, SAE)), context)
        context = replace(context, model={"gram": products}.get)
    model = stage.build(context)
    if isinstance(stage, Solved):
        stage.solve(model, context)
    else:
        list(Training(stage, model, context, 0, Hooks()).run())
    return model.eval().requires_grad_(False)


def unit_rows(rows):
    rows = np.asarray(rows, dtype=float)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def linear_world(domains=1):
    """A Context whose mean features are linear in the class vector and the domain, and that function."""
    context = make_context(seen=20, rows=400, domains=domains)
    random = torch.Generator().manual_seed(1)
    mapping, shifts = (torch.randn(rows, context.n_features, generator=random) for rows in (4, domains))

    def mean(vectors, domain_ids):
        return 2 * vectors @ mapping + 2 * shifts[domain_ids]

    features = mean(context.seen_vectors[context.labels], context.domains) + 0.3 * context.features
    return replace(context, load_features=lambda: features), mean
