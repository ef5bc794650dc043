"""What a job will cost, from a few timed steps on made-up data of the real shapes."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.data.folds import Split
from orchestrator.runner.debugging import breakpoints_off
from orchestrator.runner.inputs import make_context, on_device
from orchestrator.runner.jobs import ResolvedStage
from orchestrator.training.device import autocast
from orchestrator.training.graphs import STEPS_BEFORE_CAPTURE
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.stages import EndToEnd, Extractor, Solved, Trained

SAMPLE_ROWS = 2048
CPU_PIXELS = 2 * 224**2  # a whole batch of large images would take a CPU minutes and tens of gigabytes


@dataclass(frozen=True)
class Cost:
    seconds: float  # on one worker
    memory: int  # bytes on its device
    disk: int


def _bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())


def _seconds(action: Callable[[], object], device: torch.device) -> float:
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    action()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started


def time_extraction(backbone: Extractor, device: torch.device) -> Cost:
    """Seconds are for one image, and disk is for the weights."""
    network, side = on_device(backbone.network(pretrained=False), device).eval(), backbone.image_size
    count = 64 if device.type == "cuda" else max(CPU_PIXELS // side**2, 1)
    images = torch.rand(count, side, side, 3, device=device).permute(0, 3, 1, 2)
    with torch.no_grad(), autocast(device, backbone.precision):
        seconds = min(_seconds(lambda: network(images), device) for _ in range(2))
    return Cost(seconds / count, _bytes(network), _bytes(network))


@breakpoints_off()
def time_stage(
    chain: Sequence[ResolvedStage], split: Split, backbone: Extractor | None, device: torch.device
) -> Cost:
    """The cost of the last stage of the chain."""
    resolved, n_rows, scale = chain[-1], len(split.train_rows), 1.0
    stage, hooks = resolved.stage, Hooks()
    for each in chain:
        each.code.provide_imports()
    if isinstance(stage, Solved):
        few = np.linspace(0, n_rows - 1, min(n_rows, SAMPLE_ROWS)).astype(int)
        split = replace(split, train_labels=split.train_labels[few], train_domains=split.train_domains[few])
        scale = n_rows / len(few)
    elif isinstance(stage, EndToEnd) and stage.trains_on_images:
        assert backbone
        side = backbone.image_size
        if device.type == "cpu":
            count = max(CPU_PIXELS // side**2, 2 * (int(split.train_domains.max()) + 1))
            scale = max(stage.batch_size / count, 1.0)
        hooks = Hooks(lambda batch, _: _noise(len(batch), side, device))

    @cache
    def features() -> Tensor:
        """Each row is the one before, shifted by one, so that half a million take no memory."""
        width = resolved.features.width
        return torch.rand(len(split.train_labels) + width - 1, device=device).unfold(0, width, 1)

    def network() -> nn.Module:
        assert backbone
        return on_device(backbone.network(pretrained=False), device)

    context = make_context(chain, split, device, features=features, network=network, fill=lambda *_: None)
    model = stage.build(context).to(device)
    table = 0 if stage.trains_on_images else 4 * n_rows * resolved.features.width
    disk = _bytes(model) + _bytes(context.encoder)
    if isinstance(stage, Solved):
        with torch.no_grad():
            seconds = _seconds(lambda: stage.solve(model, context), device)
        reads_samples = features.cache_info().misses > 0
        return Cost(seconds * scale, 2 * table, disk) if reads_samples else Cost(seconds, disk, disk)
    assert isinstance(stage, Trained)
    if scale > 1:
        assert isinstance(stage, EndToEnd)
        smaller = stage.replace(batch_size=round(stage.batch_size / scale))
        steps = stage.recipe(model, context).steps
        del context.encoders[1:]
        training = Training(smaller, model, context, 0, hooks)
        repeats = scale * steps / training.recipe.steps
    else:
        training, repeats = Training(stage, model, context, 0, hooks), 1.0
    seconds, activations = _time_steps(training, device)
    # Weights, gradients and two moments of Adam.
    return Cost(seconds * repeats, table + 4 * _bytes(training.modules) + int(activations * scale), disk)


def _noise(count: int, side: int, device: torch.device) -> Tensor:
    return torch.randint(256, (count, side, side, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)


def _time_steps(training: Training, device: torch.device) -> tuple[float, int]:
    """The seconds of the whole recipe, and the most bytes that a step keeps for its backward passes."""
    total, most = 0.0, 0
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.nbytes
        return tensor.detach()

    for phase in training.recipe.phases:
        steps = training.steps(phase)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            first = _seconds(lambda steps=steps: next(steps, None), device)  # type: ignore[misc]
        most = max(most, sum(kept.values()))
        kept.clear()
        warm, timed = (STEPS_BEFORE_CAPTURE, 10) if device.type == "cuda" else (0, 2 if first < 1 else 1)
        if phase.steps <= warm + timed:
            total += first * phase.steps
            continue
        list(itertools.islice(steps, warm))
        seconds = _seconds(lambda steps=steps, timed=timed: list(itertools.islice(steps, timed)), device)  # type: ignore[misc]
        total += seconds / timed * phase.steps
    return total, most
