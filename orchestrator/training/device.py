"""The device that trains: its precision, memory, streams and random numbers."""

import itertools
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Literal

import torch

from orchestrator.core.errors import UserError
from orchestrator.training.gpu_check import machine_has_gpu, working_gpu

Precision = Literal["auto", "float32"]
LANE_STREAMS = 16  # more than the trials of a pack


def default_device() -> torch.device:
    """The GPU if the machine has one, or else the CPU. A GPU that torch cannot use is a UserError."""
    return working_gpu() if machine_has_gpu() else torch.device("cpu")


def assigned_device(gpus: int) -> torch.device:
    """The device of a worker that was given so many GPUs. One that torch cannot use is a UserError."""
    return working_gpu() if gpus else torch.device("cpu")


def device_for_predicting() -> torch.device:
    """A trained model answers quickly on a CPU too, so there a GPU that torch cannot use is no error."""
    try:
        return default_device()
    except UserError:
        return torch.device("cpu")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself has bfloat16. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def needs_float16(device: torch.device) -> bool:
    """Whether a backbone trains in float16, which halves its memory on a GPU that has no bfloat16."""
    return device.type == "cuda" and not has_bfloat16(device)


def free_memory(device: torch.device) -> int | None:
    """The bytes that this process can still take on a GPU, with those that torch has cached."""
    if device.type != "cuda":
        return None
    free, _ = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    enabled = precision == "auto" and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def describe(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    return name + (" with bfloat16" if has_bfloat16(device) else "")


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _lane_streams(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """The streams that trials use in turn.

    torch has a pool of 32, of which the JPEG decoder keeps one, and a capture on that one fails. Asking for a
    new stream for every trial would sooner or later give that one.
    """
    return itertools.cycle([torch.cuda.Stream(device) for _ in range(LANE_STREAMS)])


class Lane:
    """One trial's own stream and random state, so that the trials beside it change nothing that it sees."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = next(_lane_streams(device)) if device.type == "cuda" else None
        if self.stream:
            self._default = torch.cuda.default_generators[device.index]
            self._state = self._default.clone_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.stream is None:
            yield
            return
        outside = self._default.graphsafe_get_state()
        self._default.graphsafe_set_state(self._state)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            self._default.graphsafe_set_state(outside)


def random_state(device: torch.device) -> list[bytes]:
    """It changes whenever a random number is drawn, on the CPU or on this device."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [state.numpy().tobytes() for state in states]


def reseed(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
