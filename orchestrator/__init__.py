"""Zero-shot learning experiments on Ray, Optuna and MLflow. Start with `from orchestrator import Sweep`.

Every public name can be imported from here, and docs/python.md describes them. Each is loaded when it is
first used, so that commands can print their help without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from models.backbones import Backbone
    from models.generated import Classifier, FeatureGenerator
    from models.offset import Offset
    from models.scaling import Standardise
    from orchestrator.api import Sweep
    from orchestrator.core.errors import UserError
    from orchestrator.core.result import Result
    from orchestrator.core.space import choice, integer, log_uniform, uniform
    from orchestrator.core.stage import Stage, Threshold
    from orchestrator.core.study import Method, Round, Situation, Study
    from orchestrator.serving.model import Model
    from orchestrator.testing import Conformance
    from orchestrator.training.context import Context, Problem
    from orchestrator.training.recipe import (
        Batch,
        Phase,
        Recipe,
        Update,
        adam,
        constant,
        cosine,
        sgd,
        tenfold_drops,
        total_loss,
    )
    from orchestrator.training.stages import EndToEnd, Scores, Solved, Trained
    from search_spaces.common import default_backbone

__all__ = [
    "Backbone",
    "Batch",
    "Classifier",
    "Conformance",
    "Context",
    "EndToEnd",
    "FeatureGenerator",
    "Method",
    "Model",
    "Offset",
    "Phase",
    "Problem",
    "Recipe",
    "Result",
    "Round",
    "Scores",
    "Situation",
    "Solved",
    "Stage",
    "Standardise",
    "Study",
    "Sweep",
    "Threshold",
    "Trained",
    "Update",
    "UserError",
    "adam",
    "choice",
    "constant",
    "cosine",
    "default_backbone",
    "integer",
    "log_uniform",
    "sgd",
    "tenfold_drops",
    "total_loss",
    "uniform",
]

_NAMES_BY_MODULE = {
    "models.backbones": ["Backbone"],
    "models.generated": ["Classifier", "FeatureGenerator"],
    "models.offset": ["Offset"],
    "models.scaling": ["Standardise"],
    "orchestrator.api": ["Sweep"],
    "orchestrator.core.errors": ["UserError"],
    "orchestrator.core.result": ["Result"],
    "orchestrator.core.space": ["choice", "integer", "log_uniform", "uniform"],
    "orchestrator.core.stage": ["Stage", "Threshold"],
    "orchestrator.core.study": ["Method", "Round", "Situation", "Study"],
    "orchestrator.serving.model": ["Model"],
    "orchestrator.testing": ["Conformance"],
    "orchestrator.training.context": ["Context", "Problem"],
    "orchestrator.training.recipe": [
        "Batch",
        "Phase",
        "Recipe",
        "Update",
        "adam",
        "constant",
        "cosine",
        "sgd",
        "tenfold_drops",
        "total_loss",
    ],
    "orchestrator.training.stages": ["EndToEnd", "Scores", "Solved", "Trained"],
    "search_spaces.common": ["default_backbone"],
}


def _load(name: str) -> object:
    module = next((module for module, names in _NAMES_BY_MODULE.items() if name in names), None)
    if module is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not module.startswith(f"{__name__}."):
        # The user's folder may have a `models` of its own, which a plain import would find first.
        import_module("orchestrator.core.index").claim_package_names()
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING", "import_module"})


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _load
