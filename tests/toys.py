"""Small data and small stages, for tests that are about the engine."""

import csv
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from models.backbones import Backbone
from models.offset import Offset
from orchestrator.core.space import log_uniform
from orchestrator.core.study import Method, Round, Study
from orchestrator.training.context import Context
from orchestrator.training.recipe import Phase, Recipe, Update, adam
from orchestrator.training.stages import Scores, Trained


def write_features(folder, *, domains=(), scramble=None, classes=24, each=15, width=20, noise=2.0):
    """A table layout whose features are a noisy linear map of the attributes.

    `scramble` picks the rows, from (role, split, domain), whose features are replaced by noise.
    """
    random = np.random.default_rng(0)
    attributes, mapping = random.normal(size=(classes, 6)), random.normal(size=(6, width))
    roles = [("train", "train", "val", "test")[label % 4] for label in range(classes)]
    samples, features = [], []
    for domain in domains or [None]:
        shift = random.normal(size=width) * bool(domain)
        for label, index in np.ndindex(classes, each):
            split = "test" if roles[label] == "test" or index % 5 == 0 else "train"
            values = attributes[label] @ mapping + shift + noise * random.normal(size=width)
            if scramble and scramble(roles[label], split, domain):
                values = np.random.default_rng(len(samples)).normal(size=width) * 50
            samples.append([f"row{len(samples)}", f"class{label:02}", split] + [domain] * bool(domain))
            features.append(values)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "features.npy", np.array(features, dtype=np.float32))
    with (folder / "samples.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "class", "split"] + ["domain"] * bool(domains), *samples])
    with (folder / "classes.csv").open("w", newline="") as file:
        rows = [[f"class{label:02}", roles[label], *attributes[label]] for label in range(classes)]
        csv.writer(file).writerows([["class", "role", *"abcdef"], *rows])
    return folder


def write_images(folder):
    """Ten folders of noise, each tinted with its class's three attributes."""
    random = np.random.default_rng(0)
    vectors, rows = random.random((10, 3)), ["class,r,g,b"]
    for label, vector in enumerate(vectors):
        (folder / f"class{label}").mkdir(parents=True)
        rows.append(",".join([f"class{label}", *map(str, vector)]))
        for index in range(6):
            pixels = 255 * vector * random.random((20, 20, 1))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"class{label}/{index}.png")
    (folder / "classes.csv").write_text("\n".join(rows))
    return folder


class Projection(nn.Module):
    def __init__(self, problem):
        super().__init__()
        self.n_seen = problem.n_seen
        self.register_buffer("vectors", problem.vectors, persistent=False)
        self.linear = nn.Sequential(nn.Dropout(0.1), nn.Linear(problem.n_features, problem.n_attributes))

    def forward(self, features):
        return Scores.joint(self.linear(features) @ self.vectors.T, self.n_seen)


class Linear(Trained):
    """Goes wrong in the way that `fault` names when `lr` exceeds `fault_above`."""

    capturable = True

    lr: float = 0.01
    steps: int = 20
    fault: str = "none"
    fault_above: float = 0.0

    def build(self, problem):
        return Projection(problem)

    def recipe(self, model, context):
        fault = self.fault if self.lr > self.fault_above else "none"

        def loss(batch):
            if fault == "exception":
                raise ZeroDivisionError("the toy broke")
            if fault == "hang" and not os.environ.get("TOY_RECOVERED"):
                time.sleep(600)
            if fault == "memory" and not os.environ.get("TOY_RECOVERED"):
                torch.empty(1 << 50, device=context.device)
            value = F.cross_entropy(model(batch.features).seen, batch.labels)
            return value * torch.nan if fault == "nan" else value

        return Recipe([Phase(self.steps, [Update("total", loss, adam(model.parameters(), self.lr))])], 32)


def toy_study(stage=None, **options):
    stages = {"backbone": Backbone(prefer_shipped=True), "linear": stage or Linear(), "offset": Offset()}
    rounds = [Round("linear", {"linear.lr": log_uniform(1e-4, 0.3)}, window=options.pop("window", None))]
    return Study(Method("toy", stages), rounds, **{"trials": 4, "seeds": 2, **options})


def make_context(*, seen=5, unseen=3, attributes=4, width=6, rows=40, domains=1, device="cpu", earlier=None):
    """A Context of seeded random numbers."""
    random = torch.Generator().manual_seed(0)
    vectors = F.normalize(torch.randn(seen + unseen, attributes, generator=random), dim=1).to(device)
    features = torch.randn(rows, width, generator=random).to(device)
    positions = torch.arange(rows, device=device)
    return Context(
        seen_vectors=vectors[:seen],
        unseen_vectors=vectors[seen:],
        n_features=width,
        n_domains=domains,
        earlier={name: stage for name, (stage, _) in (earlier or {}).items()},
        labels=positions % seen,
        domains=positions * domains // rows,
        load_features=lambda: features,
        model=lambda name: earlier[name][1],
    )
