"""Precision, streams, random numbers and CUDA graphs."""

import itertools
import platform
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Literal

import torch
from torch import Tensor

Precision = Literal["auto", "float32"]
Inputs = Mapping[str, Tensor]
# Held during a capture, and by threads that may synchronise the device, which would void the capture.
NOT_CAPTURING = threading.Lock()
STEPS_BEFORE_CAPTURE = 3  # optimiser state and library workspaces must exist first
LANE_STREAMS = 16  # more than the trials of a pack


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself has bfloat16. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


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


class Graphed:
    """Runs a step eagerly a few times, then captures it on the current stream and replays it."""

    def __init__(self, step: Callable[[Inputs], None]) -> None:
        self._step = step
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._static: Inputs = {}

    def __call__(self, inputs: Inputs) -> None:
        self._calls += 1
        if self._calls <= STEPS_BEFORE_CAPTURE:
            self._step(inputs)
            return
        if self._graph is None:
            self._static = {name: tensor.clone() for name, tensor in inputs.items()}
            self._graph = torch.cuda.CUDAGraph()
            # "thread_local" lets other threads, such as NCCL's watchdog, go on during the capture.
            with (
                NOT_CAPTURING,
                torch.cuda.graph(
                    self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
                ),
            ):
                self._step(self._static)
        for name, tensor in inputs.items():
            self._static[name].copy_(tensor, non_blocking=True)
        self._graph.replay()
