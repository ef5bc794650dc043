"""Capturing a step in a CUDA graph, and leaving torch as it was when that fails."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

Inputs = Mapping[str, Tensor]
Step = Callable[[Inputs], None]
# Held during a capture, and by threads that may synchronise the device, which would void the capture.
NOT_CAPTURING = threading.Lock()
STEPS_BEFORE_CAPTURE = 3  # optimiser state and library workspaces must exist first
_voided: list[torch.cuda.CUDAGraph] = []  # torch 2.11's allocators keep pointers to these


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(step: Step, inputs: Inputs) -> Step:
    """Record the step on the current stream, and give a function that replays it on other inputs.

    Recording runs the step's Python but none of its kernels. So if it raises, no tensor has changed.
    """
    static = {name: tensor.clone() for name, tensor in inputs.items()}
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with NOT_CAPTURING:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # a graph has memory of its own, and none can be freed during a capture
        # "thread_local" lets other threads, such as NCCL's watchdog, go on during the capture.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            with _refusing_to_wait():
                step(static)
        except BaseException:
            with suppress(RuntimeError):  # the step's own error says more
                _end(graph, pool)
            raise
        _end(graph, pool)

    def replay(inputs: Inputs) -> None:
        for name, tensor in inputs.items():
            static[name].copy_(tensor, non_blocking=True)
        graph.replay()

    return replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Makes torch raise before it waits for the GPU. CUDA would void the capture, which is harder to undo."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode does not see every wait
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _end(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    """End the capture. If CUDA has voided it, torch 2.11 raises without tidying up, so that is done here."""
    try:
        with warnings.catch_warnings(action="ignore"):  # that a graph which failed at once is empty
            graph.capture_end()
    except RuntimeError:
        device = torch.cuda.current_device()
        # Until it is told, the allocator frees nothing. Later versions have told it, and refuse this.
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(device, pool)
            _voided.append(graph)
            torch._C._cuda_releasePool(device, pool)
        # The random generator refuses to work outside a graph until some capture has ended well.
        scratch, small = torch.zeros(1, device=device), torch.cuda.CUDAGraph()
        small.capture_begin(capture_error_mode="thread_local")
        scratch.add_(1)
        small.capture_end()
        raise
