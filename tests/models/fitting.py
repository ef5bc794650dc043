import numpy as np
import torch

from orchestrator.training.loop import Hooks, Training
from orchestrator.training.stages import Solved


def fit(stage, context):
    """The stage's finished module, without a workspace."""
    torch.manual_seed(0)
    model = stage.build(context)
    if isinstance(stage, Solved):
        stage.solve(model, context)
    else:
        list(Training(stage, model, context, 0, Hooks()).run())
    return model.eval().requires_grad_(False)


def unit_rows(rows):
    rows = np.asarray(rows, dtype=float)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
