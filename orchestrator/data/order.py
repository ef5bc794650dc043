"""The order of training samples, as a function of the seed and the position alone."""

import numpy as np
from numpy.typing import NDArray


class Order:
    """Endless batches of positions in the training set, reshuffled at each pass.

    A balanced batch holds equally many samples of each domain, laid out domain by domain.
    """

    def __init__(self, domains: NDArray[np.int64], batch_size: int, *, balanced: bool, seed: int = 0) -> None:
        if balanced:
            self._groups = [np.flatnonzero(domains == domain) for domain in np.unique(domains)]
        else:
            self._groups = [np.arange(len(domains))]
        self._share = max(min(batch_size, len(domains)) // len(self._groups), 1)
        self._seed = seed
        self._shuffled: dict[int, tuple[int, NDArray[np.int64]]] = {}

    @property
    def batch_size(self) -> int:
        return self._share * len(self._groups)

    @property
    def steps_per_epoch(self) -> int:
        """An epoch is one pass over the smallest group."""
        return max(min(map(len, self._groups)) // self._share, 1)

    def batches(self, first: int, count: int) -> NDArray[np.int64]:
        """(count, batch_size) positions."""
        start, stop = first * self._share, (first + count) * self._share
        blocks = [self._stream(group, start, stop) for group in range(len(self._groups))]
        return np.concatenate([block.reshape(count, self._share) for block in blocks], axis=1)

    def _stream(self, group: int, start: int, stop: int) -> NDArray[np.int64]:
        size = len(self._groups[group])
        pieces = []
        for lap in range(start // size, (stop - 1) // size + 1):
            if self._shuffled.get(group, (None,))[0] != lap:
                random = np.random.default_rng([self._seed, group, lap])
                self._shuffled[group] = lap, random.permutation(self._groups[group])
            pieces.append(self._shuffled[group][1][max(start - lap * size, 0) : stop - lap * size])
        return np.concatenate(pieces)
