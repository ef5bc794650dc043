"""Everything that a class can reach: its methods, and the functions, classes and values that they use.

It is read from memory and never from files, since a notebook has none and a file may have been edited since
it was imported. Libraries and the engine are known by name only.
"""

import copyreg
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from orchestrator.core.code import bytecode
from orchestrator.core.code.modules import ENGINE, is_library, package_of
from orchestrator.core.hashing import digest
from orchestrator.core.stage import Stage

Namespace = dict[str, Any]
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))


@dataclass(frozen=True, order=True)
class Definition:
    """A name at the top level of a module, with a digest of its value."""

    module: str
    name: str
    digest: str


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class Reach:
    """A walk from definition to definition. `packages` are followed even if they are installed."""

    def __init__(self, packages: Iterable[str] = ()) -> None:
        followed = set(packages) - {ENGINE}
        self._follows = cache(lambda package: package in followed or not is_library(package))
        self._waiting: list[tuple[Namespace, str]] = []
        self._met: set[tuple[int, str]] = set()
        self._digests: dict[int, tuple[object, str]] = {}  # each value is held, so that its id stays its own
        self._namespace: Namespace = {}
        self.imported_late: set[str] = set()  # the modules that functions import when they are called

    def definitions(self, kind: type) -> list[Definition]:
        """All that the class reaches. One that is not at the top level of a module is listed by itself."""
        root = self._digest(kind)
        found = [] if self._home_of(kind) else [Definition(kind.__module__, kind.__qualname__, root)]
        while self._waiting:
            found.append(self.define(*self._waiting.pop()))
        return sorted(found)

    def digest_of(self, value: object) -> str:
        """Of any value, together with all that it reaches."""
        found = [self._digest(value)]
        while self._waiting:
            found.append(self.define(*self._waiting.pop()).digest)
        return digest(found)

    def define(self, namespace: Namespace, name: str) -> Definition:
        """One definition. It holds only the names of the other definitions that it uses."""
        self._namespace, value = namespace, namespace.get(name)
        defined_here = self._home_of(value) is namespace and namespace[name].__qualname__ == name
        described = digest(self._body(value)) if defined_here else self._digest(value)
        return Definition(namespace.get("__name__", ""), name, described)

    def _is_followed(self, module: object) -> bool:
        return self._follows(package_of(str(module)))

    def _follow(self, namespace: Namespace, name: str) -> None:
        if (id(namespace), name) not in self._met:
            self._met.add((id(namespace), name))
            self._waiting.append((namespace, name))

    def _home_of(self, value: object) -> Namespace | None:
        """The namespace at whose top level a function or class of a method is defined."""
        if not isinstance(value, type | FunctionType) or not self._is_followed(value.__module__):
            return None
        home = self._namespace
        if home.get("__name__") != value.__module__:
            home = getattr(sys.modules.get(value.__module__), "__dict__", {})
        return home if home.get(value.__qualname__) is value else None

    def _digest(self, value: object) -> str:
        if type(value) in PLAIN:
            return repr(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "a cycle"
            self._digests[id(value)] = value, digest(*self._describe(value))
        return self._digests[id(value)][1]

    def _digest_all(self, values: Iterable[object]) -> list[str]:
        return [self._digest(value) for value in values]

    def _describe(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, self._digest_all(value)]
        if kind in (set, frozenset):
            return ["set", sorted(self._digest_all(value))]
        if kind is dict:
            return ["dict", self._digest_all(value.items())]
        if kind is CodeType:
            return [bytecode.code_digest(value)]
        if isinstance(value, ModuleType):
            self._enter(value, frozenset(), whole=True)
            return ["module", value.__name__]
        if isinstance(value, torch.Tensor):
            flat = value.detach().to_dense().cpu().contiguous().view(-1)
            return [str(value.dtype), list(value.shape), flat.view(torch.uint8).numpy()]
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return ["objects", self._digest(value.tolist())]
            return [str(value.dtype), list(value.shape), np.frombuffer(value.tobytes(), np.uint8)]
        if (home := self._home_of(value)) is not None:
            self._follow(home, value.__qualname__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, type | FunctionType):
            return self._body(value)
        return [self._digest(kind), self._digest(_contents(value))]

    def _body(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return self._class(value) if self._is_followed(value.__module__) else _library_name(value)
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that was never assigned
                cells.append(cell.cell_contents)
        if not self._is_followed(value.__globals__.get("__name__")):
            # A library's decorator holds the function that it wraps, and its factory's result the arguments.
            held = [value.__wrapped__] if hasattr(value, "__wrapped__") else cells
            return [*_library_name(value), self._digest(held)]
        self._follow_imports(value)
        attributes = {name: each for name, each in vars(value).items() if not _is_dunder(name)}
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, cells, attributes
        return [self._digest_all(parts), list(self._follow_globals(value))]

    def _class(self, kind: type) -> list[Any]:
        members: dict[str, object] = {
            name: value
            for name, value in sorted(vars(kind).items())
            if not _is_dunder(name) or isinstance(value, FunctionType | classmethod | staticmethod)
        }
        if issubclass(kind, BaseModel):
            members = {name: each for name, each in members.items() if not name.startswith("__pydantic")}
            members |= {name: each.default for name, each in kind.__private_attributes__.items()}
            # A stage's own values are settings, and are in its key already.
            for name, field in kind.model_fields.items():
                members[name] = field.annotation, None if issubclass(kind, Stage) else field.default
        return [kind.__qualname__, self._digest(kind.__bases__), self._digest(members)]

    def _follow_globals(self, function: FunctionType) -> Iterator[tuple[str, str]]:
        """Yields the global names that stand for modules, each with the module's own name."""
        code, namespace = function.__code__, function.__globals__
        read = bytecode.globals_read(code)
        if {"globals", "eval"} & read.keys():  # it may pick any function or class by its name
            pickable = (name for name, each in namespace.items() if isinstance(each, type | FunctionType))
            read |= {name: False for name in pickable if not name.startswith("_")}
        for name in sorted(read.keys() & namespace.keys()):
            if isinstance(module := namespace[name], ModuleType):
                self._enter(module, bytecode.names_used(code), whole=not read[name])
                yield name, module.__name__
            elif not _is_dunder(name):
                self._follow(namespace, name)

    def _follow_imports(self, function: FunctionType) -> None:
        """They are made now, so that the code in the digest is the code that the function will find."""
        names, package = bytecode.names_used(function.__code__), function.__globals__.get("__package__")
        for statement in bytecode.imports(function.__code__):
            # An import that fails will fail again in the trial, which is where it is reported.
            with suppress(Exception):
                target = importlib.util.resolve_name(statement.module, package)
                if target == ENGINE:
                    self._enter(sys.modules[ENGINE], names, whole=False)
                if not self._is_followed(target):
                    continue
                importlib.__import__(target, fromlist=statement.names)
                parts = target.split(".")
                chain = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
                below = [f"{target}.{name}" for name in statement.names if f"{target}.{name}" in sys.modules]
                self.imported_late.update(chain, below)
                for name in [*chain, *below]:
                    whole = name in below or (name == target and not statement.names)
                    self._enter(sys.modules[name], names, whole=whole)

    def _enter(self, module: ModuleType, names: frozenset[str], *, whole: bool) -> None:
        """Follow the module's attributes that have these `names`, or the `whole` of it."""
        if module.__name__ == ENGINE:  # which also offers parts of the methods, and imports them on demand
            self._digest_all(getattr(module, name) for name in sorted(names.intersection(module.__all__)))
        waiting, entered = [module], set()
        while waiting:
            if (module := waiting.pop()) in entered or not self._is_followed(module.__name__):
                continue
            entered.add(module)
            for name, value in vars(module).items():
                if isinstance(value, ModuleType):
                    # Never all of them: which submodules a package has depends on who has imported what.
                    if name in names:
                        waiting.append(value)
                elif not _is_dunder(name) and (whole or name in names):
                    self._follow(vars(module), name)


def _library_name(value: type | FunctionType) -> list[Any]:
    """The engine's names are given without their modules, so that it can be rearranged."""
    module = str(value.__module__)
    return [ENGINE if package_of(module) == ENGINE else module, value.__qualname__]


def _contents(value: Any) -> object:
    """What an object holds: the functions that it wraps, or else what a pickle of it would."""
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return value.code, dict(value.state_dict()) if isinstance(value, torch.nn.Module) else None
    if value is os.environ:
        return None
    if "__wrapped__" in getattr(value, "__dict__", ()):
        return value.__wrapped__
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, which is known by its class alone
        return None
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
