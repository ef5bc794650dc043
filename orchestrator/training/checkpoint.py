"""Weights and training state as safetensors. Nothing is pickled."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from orchestrator.core.allocation import times_to_save
from orchestrator.core.store import StorageError, Store
from orchestrator.training.parallel import from_leader, is_leader

SECONDS_BETWEEN, MOST_SECONDS_BETWEEN = 60.0, 600.0
# Saving ResNet-101 with Adam's state takes seconds, and a GPU passes over CUB in ten.
MAX_SHARE_OF_TIME, NEGLIGIBLE_SECONDS = 0.02, 0.1


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    contiguous = torch.contiguous_format
    return save({name: each.to("cpu", copy=True, memory_format=contiguous) for name, each in tensors.items()})


def _below(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def saved_progress(store: Store, key: str) -> float:
    """The share of an unfinished stage's steps that its checkpoint holds."""
    return store.read_json(f"progress/{key}.json") or 0.0


class Checkpoint:
    """The latest state of one unfinished stage. Random state is not in it: each step has its own seed."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._name = store, f"checkpoints/{key}.safetensors"
        self._progress = f"progress/{key}.json"
        self._saved, self._cost = time.monotonic(), 0.0
        self._time_of_save = time.time()

    def is_due(self, *, at_milestone: bool) -> bool:
        """Whether to save now. A slow save is repeated less often, and a milestone is saved sooner."""
        now = time.time()
        if any(self._time_of_save < moment <= now for moment in times_to_save()):  # a SLURM job is ending
            return True
        wait_for_cost = min((self._cost - NEGLIGIBLE_SECONDS) / MAX_SHARE_OF_TIME, MOST_SECONDS_BETWEEN)
        least_wait = 0 if at_milestone else SECONDS_BETWEEN
        return time.monotonic() - self._saved >= max(wait_for_cost, least_wait)

    def save(self, modules: nn.Module, optimizers: Sequence[torch.optim.Optimizer], notes: Any) -> None:
        started = time.monotonic()
        if is_leader():
            tensors = {f"modules/{name}": each for name, each in modules.state_dict().items()}
            for number, optimizer in enumerate(optimizers):
                for index, state in optimizer.state_dict()["state"].items():
                    prefix = f"optimizers/{number}/{index}/"
                    tensors |= {prefix + name: each for name, each in state.items() if each is not None}
            tensors["notes"] = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
            self._store.write(self._name, serialise(tensors))
            self._store.write_json(self._progress, notes.get("progress"))
        self._saved, self._time_of_save = time.monotonic(), time.time()
        self._cost = self._saved - started

    def restore(self, modules: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> Any:
        """The notes that were saved, or None if there is nothing to continue from."""
        content = from_leader(self._store.read(self._name) if is_leader() else None)
        if content is None:
            return None
        try:
            tensors = load(content)
        except SafetensorError:
            self.discard()
            raise StorageError(
                f"{self._name} in the workspace {self._store} is damaged. It has been set aside; "
                "run the same command again to restart that stage."
            ) from None
        modules.load_state_dict(_below("modules/", tensors))
        for number, optimizer in enumerate(optimizers):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            states: dict[int, dict[str, Tensor]] = {}
            for path, tensor in _below(f"optimizers/{number}/", tensors).items():
                index, name = path.split("/")
                parameter = parameters[int(index)]
                # Fused optimisers need their state laid out like the parameter, channels last included.
                if name != "step" and tensor.shape == parameter.shape:
                    tensor = torch.empty_like(parameter).copy_(tensor)
                states.setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
        return json.loads(tensors["notes"].numpy().tobytes())

    def discard(self) -> None:
        if is_leader():
            self._store.delete(self._progress)
            self._store.delete(self._name)
