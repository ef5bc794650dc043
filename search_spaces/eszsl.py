"""ESZSL, searched over powers of ten as in its paper."""

from models.baselines.eszsl import ESZSL
from models.baselines.gram import Gram
from models.offset import Offset
from orchestrator.core.space import choice
from orchestrator.core.study import Method, Round, Situation, Study
from search_spaces.common import default_backbone


def eszsl(situation: Situation) -> Study:
    stages = {"backbone": default_backbone(situation), "gram": Gram(), "eszsl": ESZSL(), "offset": Offset()}
    γ = choice(*(10.0**power for power in range(6)))  # in units of the features' mean square
    λ = choice(*(10.0**power for power in range(-3, 4)))
    rounds = [Round("eszsl", {"eszsl.γ": γ, "eszsl.λ": λ})]
    # Nothing in it is random, so further seeds would only repeat the first.
    return Study(Method("eszsl", stages), rounds, seeds=1)
