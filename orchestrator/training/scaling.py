"""Loss scaling, which keeps the small gradients of a float16 backbone from becoming zero."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from orchestrator.training.inference import Diverged

FIRST_SCALE = 2.0**10  # torch starts higher, and skips the first steps while it finds its way down
LEAST_SCALE = 2.0**-10


class LossScaling:
    """A scale for each optimiser, since their losses differ in size. If not `enabled`, nothing is scaled.

    An update whose gradients overflow is skipped, and its scale halved. The workers of a trial skip together,
    because they look at the gradients after averaging them.
    """

    def __init__(self, optimizers: Sequence[Optimizer], device: torch.device, *, enabled: bool) -> None:
        self._optimizers, self._device, self._enabled = optimizers, device, enabled
        self.restore({})

    def scaled(self, loss: Tensor, optimizer: Optimizer) -> Tensor:
        return self._scalers[optimizer].scale(loss)

    def step(self, optimizer: Optimizer) -> None:
        scaler = self._scalers[optimizer]
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    def check(self) -> None:
        """Raise Diverged if updates are skipped whatever the scale, and so nothing is being learned."""
        if any(scaler.get_scale() < LEAST_SCALE for scaler in self._scalers.values()):
            raise Diverged("the gradients are not finite in float16, however the loss is scaled")

    def state(self) -> dict[str, Any]:
        """The scales as JSON values, for a checkpoint's notes."""
        return {"scales": [scaler.state_dict() for scaler in self._scalers.values()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Start anew from `state`. One that was saved on other hardware may have no scales."""
        self._scalers = {
            optimizer: torch.amp.GradScaler(self._device.type, FIRST_SCALE, enabled=self._enabled)
            for optimizer in self._optimizers
        }
        for scaler, saved in zip(self._scalers.values(), state.get("scales", []), strict=False):
            if saved:
                scaler.load_state_dict(saved)
        if self._enabled:
            for optimizer in self._optimizers:
                _start_momentum(optimizer)


def _start_momentum(optimizer: Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if its first step is skipped, and uses it in the second."""
    if isinstance(optimizer, torch.optim.SGD):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if group["momentum"] and "momentum_buffer" not in optimizer.state[parameter]:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
