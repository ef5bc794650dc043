"""Finding a network's weights in a file that other code saved, without running anything in that file."""

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.core.errors import UserError, unknown

Tensors = dict[str, Tensor]

# torch puts these into the names of whichever layers it compiled, sharded or checkpointed.
WRAPPERS = ("._orig_mod.", "._fsdp_wrapped_module.", "._checkpoint_wrapped_module.")
# A network works these out for itself, so a file may have them or not.
DERIVED = ("num_batches_tracked", "attn_mask", "relative_position_index", "relative_coords_table")
# torch cannot list the classes in a file from before its version 1.6. These are the usual ones.
IN_OLD_FILES = ["argparse.Namespace", "numpy.dtype", "numpy.core.multiarray.scalar"]


class Misfit(Exception):
    """The file's tensors are not those of the network."""


@dataclass(frozen=True)
class Candidate:
    """The tensors of one dictionary in a file whose names start with one prefix, without that prefix."""

    place: str  # the dictionary's keys and the prefix, such as "state_dict.model"
    tensors: Tensors
    spare: list[str]  # further names under the prefix, which the network does not have


def read_checkpoint(file: Path) -> Any:
    """What the file holds. torch's restricted loader reads a pickle, and calls nothing that it names."""
    if file.suffix.lower() == ".safetensors":
        return load_file(file)
    is_new = zipfile.is_zipfile(file)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_new else IN_OLD_FILES
    with torch.serialization.safe_globals([(_Placeholder, name) for name in foreign]):
        return torch.load(file, map_location="cpu", weights_only=True)


class _Placeholder:
    """Stands in for every class and function that torch does not trust, such as a run's settings."""

    def __new__(cls, *arguments: object) -> Any:
        # Of the types that torch's loader lets a file fill with items, only a Counter can ignore a state.
        placeholder: Any = Counter()
        placeholder.__setstate__ = lambda state: None
        return placeholder


def find_weights(content: Any, wanted: Tensors, classifier: tuple[str, ...], place: str | None) -> Tensors:
    """The one set of tensors in `content` that is named like `wanted`, at any depth and under any prefix.

    `place` chooses among several. Names that start with one of `classifier` are left out.
    """
    found = [
        candidate
        for keys, tensors in _dictionaries(content)
        for candidate in _candidates(keys, tensors, wanted, classifier)
    ]
    if not found:
        raise ValueError("it has no dictionary of tensors. Save model.state_dict(), and not the model itself")
    whole = [each for each in found if not _lacking(each.tensors, wanted)]
    if not whole:
        lacking = min((_lacking(each.tensors, wanted) for each in found), key=len)
        raise Misfit(f"{len(lacking)} tensors are missing or of another shape, such as {lacking[0]}")
    chosen = _choose(whole, place)
    if chosen.spare:
        raise Misfit(f"{len(chosen.spare)} tensors are spare, such as {chosen.spare[0]}")
    return chosen.tensors


def _dictionaries(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Tensors]]:
    """Every dictionary that holds tensors, with the keys that lead to it."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping):
        return
    if tensors := {_unwrapped(str(key)): each for key, each in content.items() if isinstance(each, Tensor)}:
        yield keys, tensors
    for key, each in content.items():
        yield from _dictionaries(each, (*keys, str(key)))


def _unwrapped(name: str) -> str:
    for wrapper in WRAPPERS:
        name = name.replace(wrapper, ".")
    return name


def _candidates(
    keys: tuple[str, ...], tensors: Tensors, wanted: Tensors, classifier: tuple[str, ...]
) -> Iterator[Candidate]:
    """One for each prefix under which the network's first tensor appears."""
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in tensors if name.endswith(first)] or [""]
    own = {
        each: {name: tensors[each + name] for name in wanted if each + name in tensors} for each in prefixes
    }
    whole = [prefix for prefix in prefixes if not _lacking(own[prefix], wanted)]
    for prefix in prefixes:
        # A copy of the network under a longer prefix is another candidate, and not a spare part of this one.
        copies = tuple(other for other in whole if len(other) > len(prefix))
        names = [n.removeprefix(prefix) for n in tensors if n.startswith(prefix) and not n.startswith(copies)]
        spare = [n for n in names if not (n in wanted or n.startswith(classifier) or n.endswith(DERIVED))]
        yield Candidate(".".join([*keys, prefix]).strip(".") or ".", own[prefix], spare)


def _lacking(tensors: Tensors, wanted: Tensors) -> list[str]:
    """The names that are missing or of the wrong shape. Tables of positions may be for another image size."""

    def fits(name: str) -> bool:
        if name not in tensors:
            return name.endswith(DERIVED)
        return tensors[name].shape == wanted[name].shape or not name.endswith((".weight", ".bias"))

    return [name for name in wanted if not fits(name)]


def _choose(candidates: list[Candidate], place: str | None) -> Candidate:
    places = [each.place for each in candidates]
    if place is not None:
        if place not in places:
            raise unknown("part of the weights file", place, places)
        candidates = [each for each in candidates if each.place == place]
    first, *others = candidates
    if not all(_same(first.tensors, other.tensors) for other in others):
        raise UserError(
            f"The weights file is ambiguous: it holds different weights under {' and '.join(places)}. "
            f"Choose by adding one to the file's name, as in --set 'backbone.weights=FILE#{places[-1]}'."
        )
    return first


def _same(left: Tensors, right: Tensors) -> bool:
    return all(torch.equal(left[name], right[name]) for name in left if not name.endswith(DERIVED))
