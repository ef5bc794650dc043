"""Samples that are the same, which must not be both trained and tested on."""

import numpy as np
from numpy.typing import NDArray


def on_both_sides(
    identities: NDArray[np.uint64], held_out: NDArray[np.bool_], usable: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """(training row, test row) for each usable test row whose identity is also trained on."""
    trained, tested = np.flatnonzero(usable & ~held_out), np.flatnonzero(usable & held_out)
    known, first = np.unique(identities[trained], return_index=True)
    leaked = tested[np.isin(identities[tested], known)]
    twins = trained[first[np.searchsorted(known, identities[leaked])]]
    return list(zip(twins.tolist(), leaked.tolist(), strict=True))
