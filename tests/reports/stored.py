"""A workspace of toy studies under awkward names, and helpers to read reports back."""

import csv
import json
import shutil
from pathlib import Path

import torch
from torch import nn

from models.backbones import Backbone
from models.offset import Offset
from orchestrator.core.hashing import digest
from orchestrator.core.space import log_uniform
from orchestrator.core.store import slug
from orchestrator.core.study import Method, Round, Study
from orchestrator.training.exhibits import generated_sample
from orchestrator.training.stages import Solved
from tests.toys import Linear, write_features

FOLDS = ["photo", "s&p_1"]
HOSTILE_CLASSES = [
    "=1+1",
    "<script>alert(1)</script>",
    r"\input{nothing} 50% $x^$ #~",
    "a|b *c* [d](e)",
    "_λΩ Ż ő 猫",
    '@"q", & r',
]
HOSTILE_STUDY = r"=<b>λ_1 & $\x{|*%"


class Jitter(Solved):
    """A first stage with weights, in the place of a generator."""

    scores = False

    spread: float = 0.1

    def build(self, problem):
        return nn.Linear(problem.n_attributes, problem.n_features)

    def solve(self, model, context):
        model.weight.normal_(std=self.spread)

    def exhibits(self, model, context):
        return generated_sample(
            context, lambda a, domains: model(a) + domains[:, None] + torch.randn(len(a), context.n_features)
        )


def write_data(folder):
    """The unseen classes have the hostile names."""
    write_features(folder, domains=[*FOLDS, "sketch"], each=10, noise=3.0)
    for file in (folder / "samples.csv", folder / "classes.csv"):
        names = {f"class{4 * number + 3:02}": name for number, name in enumerate(HOSTILE_CLASSES)}
        with file.open(newline="") as source:
            rows = [[names.get(cell, cell) for cell in row] for row in csv.reader(source)]
        with file.open("w", newline="", encoding="utf-8") as target:
            csv.writer(target).writerows(rows)
    return folder


def study(name, *, steps=10, chained=False):
    stages = {"backbone": Backbone(prefer_shipped=True)} | ({"jitter": Jitter()} if chained else {})
    stages |= {"linear": Linear(steps=steps, lr=1e-3), "offset": Offset()}
    space = {"linear.lr": log_uniform(1e-3, 0.3)} | (
        {"jitter.spread": log_uniform(0.1, 1)} if chained else {}
    )
    return Study(Method(name, stages), [Round("linear", space, prune=False)], "H", trials=3, seeds=2)


def read_csv(file):
    with file.open(newline="", encoding="utf-8") as source:
        return list(csv.DictReader(source))


def edit_json(file, change):
    value = json.loads(file.read_text())
    change(value)
    file.write_text(json.dumps(value))


def copy_study(store, source, name, change=lambda header: None, version=None):
    """The stored study `source` under another name, with the same results and a changed header."""
    (folder,) = Path(store.address, "studies", source).iterdir()
    copied = shutil.copytree(folder, folder.parent.with_name(slug(name)) / (version or folder.name))
    edit_json(copied / "study.json", lambda header: header.update(name=name) or change(header))
    return copied


def copy_to_data(store, source, data, **fields):
    """The same, as if it had been run on another data set."""

    def change(header):
        header["tags"] |= {"dataset": data, "data.fingerprint": f"of {data}"}
        header |= fields

    return copy_study(store, source, source.replace("_toy", f"_{data}"), change)


def vary(store, values, *, held="winners", source="s2v_toy"):
    """One value of a variation of s2v_toy, as `sweep --vary` stores it, with the results of `source`."""
    varied = {"of": "s2v_toy", "held": held, "values": values}
    header = {"varied": varied, "held": "The other settings are the study's winners of 4 trials."}
    return copy_study(store, source, "s2v_toy_vary", lambda h: h.update(header), digest(varied)[:10])
