"""The one training loop. It runs alone, beside other trials on a GPU, or in each worker of Ray Train."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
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
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.context import Context
from orchestrator.training.device import Graphed, Inputs, autocast, reseed
from orchestrator.training.inference import Diverged
from orchestrator.training.parallel import average_gradients, from_leader, world_size
from orchestrator.training.pixels import ahead
from orchestrator.training.recipe import Batch, Phase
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
        # Sums and counts since the last report stay on the device: reading one would stall a GPU.
        self._losses = {update.name: torch.zeros(2, device=context.device) for update in updates}
        self._one = torch.ones((), device=context.device)
        self._graphed = context.device.type == "cuda" and stage.capturable and world_size() == 1
        self.curve: Curve = []
        self.step = 0

    def run(self) -> Generator[None, None, bool]:
        """Yields after each step, so that trials can take turns. Returns whether it ran to the end."""
        self._restore()
        total, checkpoint = self.recipe.steps, self._hooks.checkpoint
        reports = {math.ceil(total * (i + 1) / self.recipe.reports) for i in range(self.recipe.reports)}
        start = draws = 0
        for phase in self.recipe.phases:
            for _ in self.steps(phase, self.step - start, draws):
                if self.step in reports and not self._report():
                    return False
                epoch_of_images = self._hooks.pixels is not None and self.step in reports
                if checkpoint and self.step < total and checkpoint.is_due(at_milestone=epoch_of_images):
                    losses = {name: each.tolist() for name, each in self._losses.items()}
                    notes = {"step": self.step, "curve": self.curve, "losses": losses}
                    checkpoint.save(self.modules, self._optimizers, {**notes, "progress": self.step / total})
                yield
            start += phase.steps
            draws += phase.steps * _draws(phase)
        return True

    def steps(self, phase: Phase, first: int = 0, earlier_draws: int = 0) -> Iterator[None]:
        """The phase's steps from `first` on, and nothing else."""
        device = self._context.device
        if first >= phase.steps:
            return
        if first == 0 and phase.before:
            reseed(device, derive_seed(self._seed, self.step))
            phase.before()
        groups = [group for update in phase.updates for group in update.optimizer.param_groups]
        for group in groups:
            group.setdefault("initial_lr", float(group["lr"]))
            if self._graphed:  # a graph would freeze a number
                group["lr"] = torch.tensor(group["initial_lr"], device=device)
        run: Callable[[Inputs], None] = partial(self._step, phase)
        run = Graphed(run) if self._graphed else run
        self.modules.train()
        for index, inputs in enumerate(self._inputs(phase, first, earlier_draws), first):
            factor = phase.schedule(index / phase.steps)
            for group in groups:
                if self._graphed:
                    group["lr"].fill_(group["initial_lr"] * factor)
                else:
                    group["lr"] = group["initial_lr"] * factor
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

    def _step(self, phase: Phase, inputs: Inputs) -> None:
        turns = (update for update in phase.updates for _ in range(update.repeats))
        for draw, update in enumerate(turns):
            batch = Batch(
                self._context, inputs["positions"][draw], inputs["progress"], inputs.get(f"pixels{draw}")
            )
            parameters = [each for group in update.optimizer.param_groups for each in group["params"]]
            update.optimizer.zero_grad()
            with autocast(self._context.device, self._stage.precision):
                loss = update.loss(batch)
            loss.backward(inputs=parameters)
            if world_size() > 1:
                average_gradients([each for each in parameters if each not in self._in_encoders])
            update.optimizer.step()
            self._losses[update.name] += torch.stack([loss.detach().float(), self._one])

    def _report(self) -> bool:
        entry: dict[str, float] = {"step": self.step}
        for name, sums in self._losses.items():
            total, count = sums.tolist()
            sums.zero_()
            if not math.isfinite(total):
                raise Diverged(f"the {name} loss is {total} by step {self.step}")
            if count:
                entry[f"loss/{name}"] = total / count
        if self._hooks.validate:
            entry |= {f"val/{name}": value for name, value in self._hooks.validate().items()}
            self.modules.train()
        self.curve.append(from_leader(entry))
        stop = self._hooks.should_stop
        return not (stop and self.step < self.recipe.steps and stop(self.curve))

    def _restore(self) -> None:
        checkpoint = self._hooks.checkpoint
        if checkpoint and (notes := checkpoint.restore(self.modules, self._optimizers)):
            self.step, self.curve = notes["step"], notes["curve"]
            for name, sums in notes["losses"].items():
                self._losses[name].copy_(torch.tensor(sums))


def _draws(phase: Phase) -> int:
    return sum(update.repeats for update in phase.updates)
