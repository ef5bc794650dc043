"""Seeded roles and splits, for data that comes without them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.hashing import derive_seed
from orchestrator.data.dataset import Role

SHARE = 5  # one in five, of classes and of samples


def draw_roles(
    names: Sequence[str], given: NDArray[np.int64] | None, spread: NDArray[np.int64]
) -> tuple[NDArray[np.int64], list[str]]:
    """Every class's role, and notes on what was drawn.

    `spread` counts the domains in which a class has samples in the training list. Classes that are
    in most domains are held out first, so that every domain can be a target.
    """
    notes = []
    roles = np.full(len(names), Role.TRAIN, dtype=np.int64) if given is None else given.copy()

    def listed(role: Role) -> str:
        return ", ".join(names[label] for label in np.flatnonzero(roles == role).tolist())

    def hold_out(role: Role, title: str, keep: int) -> None:
        pool = np.flatnonzero((roles == Role.TRAIN) & (spread > 0)).tolist()
        pool.sort(key=lambda label: (-spread[label], derive_seed("role", role.name, names[label])))
        # One class alone is always guessed right, so two are taken wherever they can be spared.
        count = max(round(len(pool) / SHARE), 2 if len(pool) >= 2 + 2 * keep else int(len(pool) > keep))
        roles[pool[:count]] = role
        notes.append(f"The {title} classes were drawn with a fixed seed: {listed(role)}.")

    if given is None and (spread == 0).any():
        roles[spread == 0] = Role.TEST
        notes.append(f"The unseen classes are those that have only test samples: {listed(Role.TEST)}.")
    elif given is None:
        hold_out(Role.TEST, "unseen", keep=2)
    if not (roles == Role.VAL).any():
        hold_out(Role.VAL, "validation", keep=1)
    return roles, notes


def draw_test_list(
    cells: NDArray[np.int64], lots: NDArray[np.uint64], unseen: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The unseen samples, a fifth of each other cell (a class in a domain), and all their copies."""
    chosen = [lots[unseen]]
    seen = np.flatnonzero(~unseen)
    seen = seen[np.argsort(cells[seen])]
    for members in np.split(seen, np.flatnonzero(np.diff(cells[seen])) + 1):
        distinct = np.unique(lots[members])
        chosen.append(distinct[: min(max(round(len(distinct) / SHARE), 1), len(distinct) - 1)])
    return np.isin(lots, np.concatenate(chosen))
