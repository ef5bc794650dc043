"""What an object holds, for the digest of the code that uses it."""

import copyreg
import os
import random
import sys
from collections.abc import Iterator
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from orchestrator.core.code.modules import ENGINE, package_of

# The libraries whose objects are data. Others' are tools, such as a progress bar or a figure.
DATA_PACKAGES = {ENGINE, "argparse", "builtins", "collections", "enum", "functools", "pathlib", "types"}
DATA_PACKAGES |= {"typing", "numpy", "pandas", "torch"}
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


def array_parts(value: torch.Tensor | np.ndarray) -> list[Any]:
    """Its type, shape and bytes."""
    if isinstance(value, np.ndarray):
        return [str(value.dtype), list(value.shape), np.frombuffer(value.tobytes(), np.uint8)]
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().to_dense().reshape(-1))
    return [str(value.dtype), list(value.shape), flat.view(torch.uint8).numpy()]


def is_data(value: object) -> bool:
    """Whether a library's object holds values, and not a state that differs in every process."""
    is_writer = type(value).__module__.startswith("torch.utils.tensorboard")
    is_known = package_of(type(value).__module__) in DATA_PACKAGES or isinstance(value, torch.nn.Module)
    return is_known and not is_writer and not isinstance(value, GENERATORS)


def exported_name(value: object) -> str | None:
    """The name of an object that its library made for everyone, such as `scipy.stats.norm`."""
    home = getattr(sys.modules.get(type(value).__module__), "__dict__", {})
    return next((name for name, each in home.items() if each is value), None)


def contents(value: Any, *, is_users: bool) -> object:
    """The functions that the object wraps, or else what a pickle of it would hold."""
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return value.code, dict(value.state_dict()) if isinstance(value, torch.nn.Module) else None
    if isinstance(value, MappingProxyType):
        return dict(value)
    if value is os.environ:
        return None
    if not is_users and "__wrapped__" in getattr(value, "__dict__", ()):
        return value.__wrapped__
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, which is known by its class alone
        return None
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
