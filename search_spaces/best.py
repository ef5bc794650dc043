"""Our own method. One search space serves attributes and word vectors, with or without domains."""

from models.best import KernelRidge, Moments
from models.offset import Offset
from orchestrator.core.space import log_uniform, uniform
from orchestrator.core.study import Method, Round, Situation, Study
from search_spaces.common import default_backbone


def best(situation: Situation) -> Study:
    stages = {
        "backbone": default_backbone(situation),
        "moments": Moments(),
        "ridge": KernelRidge(),
        "offset": Offset(),
    }
    space = {
        "ridge.shrinkage": log_uniform(0.05, 5),
        "ridge.power": uniform(0.4, 1),
        "ridge.sharpness": log_uniform(0.2, 3),
        "ridge.λ": log_uniform(0.02, 3),
    }
    # It is deterministic, so one seed tells all.
    return Study(Method("best", stages), [Round("ridge", space)], trials=30, seeds=1)
