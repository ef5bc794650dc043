"""A user's study file. Neither it nor the module beside it can be imported by a worker."""

import os
import signal

import torch
import torch.nn.functional as F
from torch import nn
from watching import note_step

from models.backbones import TINY, Backbone
from orchestrator.core.space import log_uniform
from orchestrator.core.study import Method, Round, Study
from orchestrator.training import gpu_check
from orchestrator.training.recipe import Phase, Recipe, Update, adam
from orchestrator.training.stages import EndToEnd, Scores


class Projection(nn.Module):
    def __init__(self, problem):
        super().__init__()
        self.n_seen = problem.n_seen
        self.register_buffer("vectors", problem.vectors, persistent=False)
        self.linear = nn.Sequential(nn.Dropout(0.1), nn.Linear(problem.n_features, problem.n_attributes))

    def forward(self, features):
        return Scores.joint(self.linear(features) @ self.vectors.T, self.n_seen)


class Fit(EndToEnd):
    """Fails at its fifth step in the way that `fault` names, unless `lr` is the default."""

    lr: float = 0.01
    steps: int = 12
    watch: str = ""
    fault: str = "none"

    def __setstate__(self, state):
        """In a worker that only claims a GPU, have a core pass for it."""
        super().__setstate__(state)
        if os.environ.get("CORE_FOR_A_GPU"):
            gpu_check._run_kernel = lambda: torch.device("cpu")

    def build(self, problem):
        return Projection(problem)

    def recipe(self, model, context):
        def loss(batch):
            step = round(float(batch.progress) * self.steps)
            if self.watch:
                note_step(self.watch, self, len(context.labels), step)
            if step == 4 and self.lr != 0.01 and self.fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if step == 4 and self.lr != 0.01 and self.fault == "exception":
                raise ZeroDivisionError("the stage broke")
            return F.cross_entropy(model(batch.features).seen, batch.labels)

        optimizer = adam([*model.parameters(), *context.encoder.parameters()], self.lr)
        return Recipe([Phase(self.steps, [Update("total", loss, optimizer)])], self.batch_size, reports=4)


stages = {"backbone": Backbone(name=TINY, image_size=16, prefer_shipped=True), "fit": Fit()}
# Two at a time on any machine, so that a held trial means that earlier ones have ended.
rounds = [Round("fit", {"fit.lr": log_uniform(1e-3, 0.1)}, window=2, prune=False)]
study = Study(Method("mine", stages), rounds, trials=6, image_trials=1, seeds=1)
