"""Decoding and augmenting batches of stored images, on the device that trains."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.training.graphs import NOT_CAPTURING
from orchestrator.training.parallel import own_share

Request = TypeVar("Request")


@dataclass(frozen=True)
class Pixels:
    """Rows of a data set as uint8 images (B, 3, size, size), channels last."""

    read: Callable[[NDArray[np.int64]], list[bytes]]
    size: int
    device: torch.device

    def _decode(self, rows: NDArray[np.int64]) -> list[Tensor]:
        from torchvision.io import decode_jpeg

        files = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in self.read(rows)]
        return decode_jpeg(files, device=self.device)

    def _crop(self, image: Tensor, down: float, across: float, height: int, width: int) -> Tensor:
        top, left = int(down * (image.shape[1] - height + 1)), int(across * (image.shape[2] - width + 1))
        return image[:, top : top + height, left : left + width]

    def _resized_crop(self, image: Tensor, down: float, across: float, area: float, aspect: float) -> Tensor:
        """A crop of 8-100% of the area at an aspect of 3/4 to 4/3, from four numbers in [0, 1)."""
        side = math.sqrt((0.08 + 0.92 * area) * image.shape[1] * image.shape[2])
        stretch = (4 / 3) ** (aspect - 0.5)
        height, width = min(round(side / stretch), image.shape[1]), min(round(side * stretch), image.shape[2])
        crop = self._crop(image, down, across, height, width)[None].float()
        return F.interpolate(crop, (self.size, self.size), mode="bilinear")[0].round().byte()

    def centred(self, rows: NDArray[np.int64]) -> Tensor:
        return _stack([self._crop(image, 0.5, 0.5, self.size, self.size) for image in self._decode(rows)])

    def augmented_share(self, rows: NDArray[np.int64], augmentation: str, seed: list[int]) -> Tensor:
        """This worker's share of the batch, randomly cropped and flipped.

        Random numbers are drawn for the whole batch, so the images do not depend on the number of workers.
        """
        if augmentation == "none":
            return self.centred(rows[own_share()])
        draws = np.random.default_rng(seed).random((len(rows), 5))[own_share()]
        images = _stack(
            [
                self._crop(image, down, across, self.size, self.size)
                if augmentation == "crop"
                else self._resized_crop(image, down, across, area, aspect)
                for image, (down, across, area, aspect, _) in zip(
                    self._decode(rows[own_share()]), draws, strict=True
                )
            ]
        )
        flipped = torch.from_numpy(draws[:, 4] < 0.5).to(self.device).view(-1, 1, 1, 1)
        return torch.where(flipped, images.flip(3), images)


def _stack(images: list[Tensor]) -> Tensor:
    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def ahead(
    load: Callable[[Request], Tensor], requests: Iterable[Request], device: torch.device
) -> Iterator[Tensor]:
    """On a GPU, each batch is loaded on a stream of its own while the one before it trains."""
    if device.type != "cuda":
        yield from map(load, requests)
        return
    stream = torch.cuda.Stream(device, priority=-1)

    def load_fully(request: Request) -> Tensor:
        with NOT_CAPTURING, torch.cuda.device(device), torch.cuda.stream(stream):
            tensor = load(request)
            # Also for the next load: the decoder overwrites freed memory without waiting for this stream.
            stream.synchronize()
        return tensor

    def handed_over(tensor: Tensor) -> Tensor:
        tensor.record_stream(torch.cuda.current_stream(device))
        return tensor

    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for request in requests:
            ready, waiting = waiting, pool.submit(load_fully, request)
            if ready:
                yield handed_over(ready.result())
        if waiting:
            yield handed_over(waiting.result())
