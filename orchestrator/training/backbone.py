"""A backbone that trains: in float16 or not, compiled or not, on one worker or several."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Self

import torch
from torch import Tensor, nn

from orchestrator.training.parallel import gather, own_share, replicate, share_statistics, world_size


class TrainableBackbone(nn.Module):
    """A trainable backbone that takes the whole batch of images and gives all its features, in float32."""

    def __init__(self, network: nn.Module, *, frozen_batch_norm: bool = False) -> None:
        super().__init__()
        if world_size() > 1:
            network = share_statistics(network, next(network.parameters()).device)
        self.network = network
        # Its batches have one shape, so it pays to try cuDNN's kernels once and keep the fastest.
        torch.backends.cudnn.benchmark = True
        self._frozen_batch_norm = frozen_batch_norm
        # In lists, or the wrappers would become submodules and rename the weights.
        self._compiled: list[Callable[[Tensor], Tensor]] = []
        self._replicated = [replicate(network)] if world_size() > 1 else []
        # Only the network runs in float16. Heads and losses stay in float32, whose range they may need.
        self.in_float16 = False
        self.recomputes = False
        # While a step is being measured, this takes the place of `encode_share`.
        self.stand_in: Callable[[Tensor, int], Tensor] | None = None

    @property
    def is_compiled(self) -> bool:
        return bool(self._compiled)

    def compile_network(self) -> None:
        """Compile it for training on one worker. torch keeps the kernels on disk for later trials."""
        self._compiled = [torch.compile(self.network, dynamic=False)]

    def stop_compiling(self) -> None:
        self._compiled = []

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass, if the network can: most of timm's do."""
        for module in self.network.modules():
            if switch := getattr(module, "set_grad_checkpointing", None):
                with suppress(AssertionError):  # which is how timm says that it cannot
                    switch(True)
                    self.recomputes = True
                    self.stop_compiling()
                return

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self._frozen_batch_norm and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.encode_share(images[own_share()], len(images))

    def encode_share(self, images: Tensor, total: int) -> Tensor:
        """The features of all `total` images, from this worker's share of them."""
        if self.stand_in:
            return self.stand_in(images, total)
        network = self._compiled[0] if self._compiled else self.network
        if self._replicated and torch.is_grad_enabled():
            network = self._replicated[0]
        with self.precision(images.device):
            features = network(images)
        return gather(features.float(), total)

    def precision(self, device: torch.device) -> AbstractContextManager[object]:
        if self.in_float16:
            return torch.autocast(device.type, torch.float16, cache_enabled=False)
        return nullcontext()


@contextmanager
def buffers_restored(modules: nn.Module) -> Iterator[None]:
    """Undoes what the block does to buffers, such as BatchNorm's running statistics."""
    saved = {name: buffer.clone() for name, buffer in modules.named_buffers()}
    try:
        yield
    finally:
        with torch.no_grad():
            for name, value in saved.items():
                modules.get_buffer(name).copy_(value)
