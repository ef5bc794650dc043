"""What a CUDA graph needs of a step, checked on a CPU for every method that asks for one."""

from dataclasses import replace

import pytest
import torch

from orchestrator.core.index import find_study
from orchestrator.core.study import Situation
from orchestrator.training.backbone import TrainableBackbone
from orchestrator.training.device import threads
from orchestrator.training.loop import Hooks
from orchestrator.training.recipe import Phase, Recipe, Update, adam
from orchestrator.training.stages import Learner, Trained
from orchestrator.training.tracing import check_capturable
from search_spaces import METHODS
from tests.toys import Linear, make_context

SIDE, WIDTH = 4, 48  # flattened images are the features


def check_steps(stage, model, context):
    def pixels(batch, seed):
        return torch.randint(256, (len(batch), 3, SIDE, SIDE), dtype=torch.uint8)

    check_capturable(stage, model, context, Hooks(pixels if stage.trains_on_images else None))


def small(stage):
    sizes = {"hidden": 8, "per_class": 4, "batch_size": 12, "precision": "float32"}
    return stage.replace(**{name: value for name, value in sizes.items() if dict(stage).get(name)})


def encoder():
    return TrainableBackbone(torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Flatten()))


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "images"])
@pytest.mark.parametrize("name", METHODS)
def test_a_capturable_step_is_fixed_and_never_waits_for_the_device(name, frozen):
    stages = find_study(name).load()(Situation("demo", frozen=frozen, has_domains=True)).method.stages
    earlier = {}
    for title, stage in stages.items():
        if isinstance(stage, Learner):
            stage = small(stage)
            context = replace(
                make_context(width=WIDTH, domains=3, earlier=dict(earlier)),
                make_encoder=encoder if stage.trains_on_images else torch.nn.Identity,
                encoders=[],
            )
            model = stage.build(context)
            if isinstance(stage, Trained) and stage.capturable:
                with threads(1):
                    check_steps(stage, model, context)
            earlier[title] = stage, model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda x, calls: x * x.sum().item(), "waits for the device"),
        (lambda x, calls: x[x > 0], "waits for the device"),
        (lambda x, calls: x * torch.tensor([2.0], device=x.device), "copied from the host"),
        (lambda x, calls: x * torch.rand(()), "names no device"),
        (lambda x, calls: x * len(calls), "differs from the one before"),
    ],
)
def test_the_check_catches_each_fault(fault, complaint):
    class Faulty(Linear):
        def recipe(self, model, context):
            calls = []

            def loss(batch):
                calls.append(None)
                scores = model(batch.features).seen
                return (fault(scores, calls) if len(calls) > 1 else scores).sum()

            return Recipe([Phase(3, [Update("total", loss, adam(model.parameters(), self.lr))])], 8)

    stage, context = Faulty(), make_context()
    with pytest.raises(AssertionError, match=complaint):
        check_steps(stage, stage.build(context), context)
