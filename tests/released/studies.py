"""Every method, cut to a few steps. As a script, it writes a workspace with the release on its path."""

import json
import sys
from pathlib import Path

import numpy as np

from orchestrator import Sweep
from orchestrator.core.index import catalogue, find_study
from orchestrator.core.study import Situation
from orchestrator.serving.model import Model
from orchestrator.tracking import attachments

BRIEF = {"steps": 6, "classifier_steps": 6, "epochs": 0.5, "hidden": 16, "per_class": 8, "iterations": 2}
ON_IMAGES = ("dsen", "cocoa", "cumix")

OWN_STUDY = """
import scale
from models.baselines.cmt import CMT
from models.offset import Offset
from orchestrator.core.study import Method, Study
from search_spaces.common import default_backbone

class Mine(CMT):
    def loss(self, model, x, y):
        import late
        return scale.FACTOR * late.FACTOR * super().loss(model, x, y)

def study(situation):
    stages = {"backbone": default_backbone(situation), "head": Mine(), "offset": Offset()}
    return Study(Method("mine", stages))
"""


def sweeps(folder, workspace):
    """By a title. `folder` holds the data and the user's own study."""
    features = {"data": folder / "features", "frozen": True, "folds": ["a"]}
    images = {"data": folder / "images", "set": {"backbone.name": "tiny", "backbone.image_size": 16}}
    options = {name: {"study": name, **features} for name in catalogue().METHODS}
    del options["rot_fclswgan"], options["cumix_fclswgan"]  # they need images
    options |= {f"{name} on images": {"study": name, **images} for name in ON_IMAGES}
    options["own"] = {"study": folder / "mine.py", **features}
    options["best"] |= {"trials": 10, "seeds": 2, "folds": ["a", "b"]}
    options["kl"] |= {"trials": 24}  # enough for TPE's model, and for pruning
    shared = {"trials": 0, "image_trials": 0, "seeds": 1, "preset": "quick", "local": True}
    for title, own in options.items():
        situation = Situation(frozen=own.get("frozen", False), quick=True)
        settings = find_study(str(own["study"])).load()(situation).method.settings()
        brief = {path: BRIEF[field] for path in settings if (field := path.split(".")[1]) in BRIEF}
        yield title, Sweep(**shared | own | {"set": brief | own.get("set", {})}, workspace=workspace)


def answers(folder, title, model):
    """The score that the model gives each class, for a few samples."""
    model = Model(model)
    if title.endswith("on images"):
        features = model.embed(sorted(folder.glob("images/*/0.png")))
    else:
        features = np.load(folder / "features/features.npy")[::97]
    return [{guess.name: guess.score for guess in row} for row in model.rank(features, top=100)]


if __name__ == "__main__":
    folder, found = Path(sys.argv[1]), {}
    attachments.write_files = lambda *_: None  # figures, which take longer than these studies
    for title, sweep in sweeps(folder, folder / "workspace"):
        result = sweep.run()
        model = next(iter(result.folds.values())).model
        found[title] = {**result.model_dump(), "model": model, "answers": answers(folder, title, model)}
    (folder / "results.json").write_text(json.dumps(found))
