"""Checking on a CPU that a stage's steps could be captured in a CUDA graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from orchestrator.training.context import Context
from orchestrator.training.graphs import Inputs
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.recipe import Phase, constant
from orchestrator.training.stages import Trained

aten = torch.ops.aten
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NotCapturable(AssertionError):
    """A step does something that a graph cannot hold, or would replay wrongly."""


class _Trace(TorchDispatchMode):
    """Lists the operations, with all that a graph would freeze: their shapes and their Python arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[object] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(each is not None and each.dtype == torch.bool for each in args[1])
        else:
            waits = bool(WAITING_TAGS & set(op.tags))
        if waits:
            raise NotCapturable(f"{op} waits for the device")
        if op is aten.lift_fresh.default:
            raise NotCapturable("a tensor is copied from the host")
        result = op(*args, **kwargs or {})
        if any(isinstance(each, Tensor) and each.is_meta for each in tree_leaves(result)):
            raise NotCapturable(f"{op} names no device")
        if op.namespace == "aten":
            shape_of: Callable[[Tensor], object] = Tensor.size
            self.calls.append((op, tree_map_only(Tensor, shape_of, (args, kwargs))))
        return result


class _TracedTraining(Training):
    traces: list[list[object]]

    def take_step(self, phase: Phase, inputs: Inputs) -> None:
        if not self.traces:  # in the first step the optimisers make their state
            super().take_step(phase, inputs)
            self.traces.append([])
            return
        # A tensor that names no device then lands on "meta", where it shows.
        with torch.device("meta"), _Trace() as trace:
            super().take_step(phase, inputs)
        self.traces.append(trace.calls)


def check_capturable(stage: Trained, model: nn.Module, context: Context, hooks: Hooks) -> None:
    """Run three steps of each phase on the CPU, and raise NotCapturable with the first fault."""
    training = _TracedTraining(stage, model, context, 0, hooks)
    for phase in training.recipe.phases:
        training.traces = []
        list(training.steps(replace(phase, steps=3, schedule=constant)))
        if training.traces[-2] != training.traces[-1]:
            raise NotCapturable("a step differs from the one before")
