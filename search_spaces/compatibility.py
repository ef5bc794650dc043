"""The rows of COCOA's Table 1 that have no generator: a compatibility loss, with or without a regulariser."""

from functools import partial
from typing import Any

from models.compatibility import Compatibility
from models.compatibility.losses import LossName
from models.offset import Offset
from orchestrator.core.space import Distribution, integer, log_uniform
from orchestrator.core.study import Method, Round, Situation, Study
from search_spaces.common import default_backbone, is_small

# A part is the fields that switch it on, at their published values.
ROTATION = {"rotation": 1.0}
DANN = {"dann": 1.0}
EPIFCR = {"λ_F": 2.0, "λ_C": 0.05, "λ_R": 0.1}
MIXED_IMAGES = {"η_I": 0.001, "β_max": 1.0}
MIXED_TWICE = {**MIXED_IMAGES, "η_F": 2.0}
CUMIX = {**MIXED_TWICE, "N": 2.0}

RANGES = {
    "margin": log_uniform(0.1, 10),
    "rotation": log_uniform(0.1, 1),
    "dann": log_uniform(0.01, 10),
    "λ_F": log_uniform(0.2, 4),
    "λ_C": log_uniform(0.01, 1),
    "λ_R": log_uniform(0.01, 1),
    "η_I": log_uniform(0.001, 1),
    "η_F": log_uniform(0.1, 10),
    "β_max": log_uniform(0.2, 2),
}


def encoder(situation: Situation, **fields: Any) -> tuple[Compatibility, Round]:
    """The stage named "encoder", and a round over its rate and whichever `fields` have a range."""
    stage, small = Compatibility(**fields), is_small(situation)
    space: dict[str, Distribution] = {name: RANGES[name] for name in fields if name in RANGES}
    if situation.frozen:
        adapter = 256 if stage.dann or stage.episodic else 0
        steps = 200 if small else 2000
        stage = stage.replace(
            optimizer="adam", weight_decay=3e-3, batch_size=256, steps=steps, adapter=adapter
        )
        space["weight_decay"] = log_uniform(1e-5, 3e-2)
        if not small:
            space["steps"] = integer(200, 10_000, log=True)
    elif small:
        # The published recipe needs thousands of steps to get anywhere.
        stage = stage.replace(optimizer="adam", lr=3e-3, backbone_lr_factor=0.4, batch_size=60, steps=240)
    elif stage.loss == "devise":
        stage = stage.replace(lr=1e-5)  # its gradient is a sum over hundreds of classes
    space["lr"] = log_uniform(stage.lr / 4, stage.lr * 4)
    return stage, Round("encoder", {f"encoder.{name}": values for name, values in space.items()})


def row(name: str, loss: LossName, situation: Situation, /, **part: float) -> Study:
    margin = {} if loss == "spnet" else {"margin": 1.0}
    stage, round_ = encoder(situation, loss=loss, **margin, **part)
    stages = {"backbone": default_backbone(situation), "encoder": stage, "offset": Offset()}
    return Study(Method(name, stages), [round_], image_trials=4)


devise = partial(row, "devise", "devise")
devise_dann = partial(row, "devise_dann", "devise", **DANN)
devise_epifcr = partial(row, "devise_epifcr", "devise", **EPIFCR)
ale = partial(row, "ale", "ale")
ale_dann = partial(row, "ale_dann", "ale", **DANN)
ale_epifcr = partial(row, "ale_epifcr", "ale", **EPIFCR)
spnet = partial(row, "spnet", "spnet")
spnet_dann = partial(row, "spnet_dann", "spnet", **DANN)
spnet_epifcr = partial(row, "spnet_epifcr", "spnet", **EPIFCR)
mixup_img = partial(row, "mixup_img", "spnet", **MIXED_IMAGES)
mixup_two_level = partial(row, "mixup_two_level", "spnet", **MIXED_TWICE)
cumix = partial(row, "cumix", "spnet", **CUMIX)
