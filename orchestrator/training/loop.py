"""The one training loop. It runs alone, beside other trials on a GPU, or in each worker of Ray Train."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from orchestrator.core.hashing import derive_seed
from orchestrator.core.metrics import Metrics
from orchestrator.core.records import Curve
from orchestrator.data.order import Order
from orchestrator.training.backbone import TrainableBackbone, buffers_restored
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.context import Context
from orchestrator.training.device import autocast, free_memory, needs_float16, reseed
from orchestrator.training.graphs import STEPS_BEFORE_CAPTURE, Inputs, Step, capture, has_graphs
from orchestrator.training.memory import Footprint, measure, room_for_activations
from orchestrator.training.meters import LossMeter, SpeedMeter
from orchestrator.training.parallel import average_gradients, from_leader, in_any_worker, world_size
from orchestrator.training.pixels import ahead
from orchestrator.training.recipe import Batch, Loss, Phase, Update, total_loss
from orchestrator.training.scaling import LossScaling
from orchestrator.training.stages import Trained

STEPS_A_TABLE = 128  # batch positions go to the device this many steps at a time


@dataclass(frozen=True)
class Hooks:
    """What differs between a trial, a final run and a timing."""

    # From a batch's positions and a seed to this worker's share of its images.
    pixels: Callable[[NDArray[np.int64], list[int]], Tensor] | None = None
    validate: Callable[[], Metrics] | None = None
    should_stop: Callable[[Curve], bool] | None = None
    checkpoint: Checkpoint | None = None
    # Called with the curve so far after every report, before `should_stop`, in every worker of the trial.
    on_report: Callable[[Curve], None] | None = None
    # Told in a sentence when training goes on in a slower way.
    on_notice: Callable[[str], None] = lambda text: None


class Training:
    def __init__(self, stage: Trained, model: nn.Module, context: Context, seed: int, hooks: Hooks) -> None:
        self._stage, self._context, self._hooks = stage, context, hooks
        self._seed = derive_seed(seed, "steps")
        self.recipe = recipe = stage.recipe(model, context)
        self.modules = nn.ModuleList([model, recipe.aids, *context.encoders])
        updates = [update for phase in recipe.phases for update in phase.updates]
        self._optimizers = list(dict.fromkeys(update.optimizer for update in updates))
        self._in_encoders = {parameter for each in context.encoders for parameter in each.parameters()}
        self.order = Order(
            context.domains.cpu().numpy(), recipe.batch_size, balanced=recipe.balanced, seed=self._seed
        )
        self._losses = LossMeter([update.name for update in updates], context.device)
        self._speed = SpeedMeter()
        self._backbones = [each for each in context.encoders if isinstance(each, TrainableBackbone)]
        in_float16 = bool(self._backbones) and stage.precision == "auto"
        # Workers on unlike GPUs choose alike, or scaled gradients would be averaged with unscaled ones.
        in_float16 = in_float16 and in_any_worker(needs_float16(context.device), context.device)
        for backbone in self._backbones:
            backbone.in_float16 = in_float16
        self._scaling = LossScaling(self._optimizers, context.device, enabled=in_float16)
        self._capturable = has_graphs(context.device) and stage.capturable and world_size() == 1
        self._captures = self._capturable and stage.capture
        self.curve: Curve = []
        self.step = 0

    def run(self) -> Generator[None, None, bool]:
        """Yields after each step, so that trials can take turns. Returns whether it ran to the end."""
        self._restore()
        total = self.recipe.steps
        reports = {math.ceil(total * (i + 1) / self.recipe.reports) for i in range(self.recipe.reports)}
        earlier_steps = earlier_draws = 0
        for phase in self.recipe.phases:
            first = self.step - earlier_steps
            steps = self.steps(phase, first, earlier_draws)
            for _ in range(first, phase.steps):
                with self._speed.timing():
                    next(steps)
                self._speed.add(self.order.batch_size * _draws(phase))
                if self.step in reports:
                    self._report()
                    if self._should_stop():
                        return False
                self._save_if_due(after_report=self.step in reports)
                yield
            steps.close()
            earlier_steps += phase.steps
            earlier_draws += phase.steps * _draws(phase)
        return True

    def steps(self, phase: Phase, first: int = 0, earlier_draws: int = 0) -> Generator[None, None, None]:
        """Runs the phase from its step `first` on, without reports or checkpoints, and yields after each.

        `earlier_draws` is the number of batches that earlier phases took.
        """
        device = self._context.device
        if first >= phase.steps:
            return
        if first == 0 and phase.before:
            reseed(device, derive_seed(self._seed, self.step))
            phase.before()
        groups = [group for update in phase.updates for group in update.optimizer.param_groups]
        for group in groups:
            group.setdefault("initial_lr", float(group["lr"]))
            if self._capturable:  # a graph would keep a Python number for ever, but rereads a tensor
                group["lr"] = torch.tensor(group["initial_lr"], device=device)
        run: Step = partial(self.take_step, phase)
        self.modules.train()
        for index, inputs in enumerate(self._inputs(phase, first, earlier_draws), first):
            factor = phase.schedule(index / phase.steps)
            for group in groups:
                if self._capturable:
                    group["lr"].fill_(group["initial_lr"] * factor)
                else:
                    group["lr"] = group["initial_lr"] * factor
            if index == first and self._backbones:
                self._fit_backbones(phase, inputs)
                self._try_compiling(phase, inputs)
            if index == first + STEPS_BEFORE_CAPTURE and self._captures:
                run = self._try_capturing(run, inputs)
            reseed(device, self._seed + self.step)
            run(inputs)
            self.step += 1
            yield

    def _inputs(self, phase: Phase, first: int, earlier_draws: int) -> Iterator[Inputs]:
        device, draws, load = self._context.device, _draws(phase), self._hooks.pixels
        for start in range(first, phase.steps, STEPS_A_TABLE):
            count, position = min(STEPS_A_TABLE, phase.steps - start), earlier_draws + start * draws
            table = self.order.batches(position, count * draws)
            on_device = torch.from_numpy(table).to(device).view(count, draws, -1)
            progress = torch.arange(start, start + count, device=device) / phase.steps
            requests = ((batch, [self._seed, position + i]) for i, batch in enumerate(table))
            images = ahead(lambda request: load(*request), requests, device) if load else iter(())
            for i in range(count):
                pixels = {f"pixels{draw}": each for draw, each in enumerate(itertools.islice(images, draws))}
                yield {"positions": on_device[i], "progress": progress[i], **pixels}

    def take_step(self, phase: Phase, inputs: Inputs) -> None:
        """Each of the phase's updates in turn. This is what a CUDA graph holds."""
        for draw, update in enumerate(_turns(phase)):
            total, loss = self._find_gradients(update, inputs, draw)
            if world_size() > 1:
                average_gradients([each for each in _parameters(update) if each not in self._in_encoders])
            self._scaling.step(update.optimizer)
            self._losses.add(update.name, total, loss)

    def _loss(self, update: Update, inputs: Inputs, draw: int) -> tuple[Tensor, Loss]:
        positions, pixels = inputs["positions"][draw], inputs.get(f"pixels{draw}")
        with autocast(self._context.device, self._stage.precision):
            loss = update.loss(Batch(self._context, positions, inputs["progress"], pixels))
            return total_loss(loss), loss

    def _find_gradients(self, update: Update, inputs: Inputs, draw: int) -> tuple[Tensor, Loss]:
        update.optimizer.zero_grad()
        total, loss = self._loss(update, inputs, draw)
        # Recomputing activations runs BatchNorm again, which would count the batch twice.
        recomputing = [backbone for backbone in self._backbones if backbone.recomputes]
        with buffers_restored(nn.ModuleList(recomputing)) if recomputing else nullcontext():
            self._scaling.scaled(total, update.optimizer).backward(inputs=_parameters(update))
        return total, loss

    def _fit_backbones(self, phase: Phase, inputs: Inputs) -> None:
        """Leave float16 if the backbone overflows in it, and recompute activations if they would not fit."""
        device = self._context.device
        if (free := free_memory(device)) is None:
            return
        found = self._measure(phase, inputs)
        overflows = self._backbones[0].in_float16 and not all(each.is_finite for each in found)
        if in_any_worker(overflows, device):
            for backbone in self._backbones:
                backbone.in_float16 = False
            self._hooks.on_notice("The backbone overflows in float16, so it trains in float32.")
            found = self._measure(phase, inputs)
        needed = max(each.activations for each in found)
        if in_any_worker(needed > room_for_activations(free, self.modules), device):
            for backbone in self._backbones:
                backbone.recompute_activations()
            if self._backbones[0].recomputes:
                self._captures = False  # recomputing rewinds the random generator, which graphs forbid
                self._hooks.on_notice(
                    f"A batch of {self.order.batch_size} would not fit in the GPU's memory, so activations "
                    "are recomputed in the backward pass. That is slower, and the result is the same."
                )

    def _measure(self, phase: Phase, inputs: Inputs) -> list[Footprint]:
        reseed(self._context.device, self._seed + self.step)
        with buffers_restored(self.modules):
            losses = [partial(self._loss, update, inputs, draw) for draw, update in enumerate(_turns(phase))]
            return [measure(loss, self._backbones) for loss in losses]

    def _try_compiling(self, phase: Phase, inputs: Inputs) -> None:
        """torch compiles in the first forward and backward pass, so these are rehearsed before they count."""
        if not any(backbone.is_compiled for backbone in self._backbones):
            return
        try:
            self._rehearse(phase, inputs)
            return
        except Exception as error:
            reason = _reason(error)
        for backbone in self._backbones:
            backbone.stop_compiling()
        self._rehearse(phase, inputs)  # if this raises too, compiling was not the cause
        self._hooks.on_notice(f"The backbone cannot be compiled ({reason}), so it trains more slowly.")

    def _rehearse(self, phase: Phase, inputs: Inputs) -> None:
        with buffers_restored(self.modules):
            for draw, update in enumerate(_turns(phase)):
                self._find_gradients(update, inputs, draw)

    def _try_capturing(self, step: Step, inputs: Inputs) -> Step:
        """The step as a graph, or as it is if that fails. Either way it has yet to be run on `inputs`."""
        try:
            return capture(step, inputs)
        except Exception as error:
            reason = _reason(error)
        # No kernel ran, but Python did: it left gradients that hold nothing, and perhaps a scaler mid-step.
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        self._scaling.restore(self._scaling.state())
        self._captures = False
        self._hooks.on_notice(
            f"A step cannot be captured in a CUDA graph ({reason}), so it runs without one. "
            "That is slower, and the result is the same."
        )
        return step

    def _report(self) -> None:
        with self._speed.timing():  # reading the losses waits for the steps that a GPU still has queued
            entry: dict[str, float] = {"step": self.step, **self._losses.take_means(self.step)}
        self._scaling.check()
        if self._hooks.pixels:
            entry["images_per_second"] = self._speed.take_rate()
        if self._hooks.validate:
            entry |= {f"val/{name}": value for name, value in self._hooks.validate().items()}
            self.modules.train()
        self.curve.append(from_leader(entry))
        if self._hooks.on_report:
            self._hooks.on_report(list(self.curve))

    def _should_stop(self) -> bool:
        """A stage that has done its last step is never stopped."""
        should_stop = self._hooks.should_stop
        return should_stop is not None and self.step < self.recipe.steps and should_stop(self.curve)

    def _save_if_due(self, *, after_report: bool) -> None:
        checkpoint = self._hooks.checkpoint
        if checkpoint is None or self.step == self.recipe.steps:
            return
        # On images a report ends an epoch, which is enough work to be worth saving at once.
        if checkpoint.is_due(at_milestone=after_report and self._hooks.pixels is not None):
            with self._speed.timing():
                losses = self._losses.state()
            notes = {"step": self.step, "curve": self.curve, "progress": self.step / self.recipe.steps}
            checkpoint.save(self.modules, self._optimizers, notes | losses | self._scaling.state())

    def _restore(self) -> None:
        checkpoint = self._hooks.checkpoint
        if checkpoint and (notes := checkpoint.restore(self.modules, self._optimizers)):
            self.step, self.curve = notes["step"], notes["curve"]
            self._losses.restore(notes)
            self._scaling.restore(notes)


def _turns(phase: Phase) -> list[Update]:
    """The updates of one step, in order. Each takes a batch of its own."""
    return [update for update in phase.updates for _ in range(update.repeats)]


def _parameters(update: Update) -> list[Tensor]:
    return [each for group in update.optimizer.param_groups for each in group["params"]]


def _reason(error: Exception) -> str:
    """The first sentence of the error behind this one. Later ones have sizes, which differ between trials."""
    cause = getattr(error, "inner_exception", error)  # torch.compile wraps what its compiler raised
    first_line = str(cause).strip().partition("\n")[0]
    return first_line.partition(". ")[0].rstrip(".:") or type(cause).__name__


def _draws(phase: Phase) -> int:
    """The number of batches that one step of the phase takes."""
    return sum(update.repeats for update in phase.updates)
