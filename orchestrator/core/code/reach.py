"""Everything that a class can reach: its methods, and the functions, classes and values that they use.

It is read from memory, since a notebook has no file and a file may have been edited since it was
imported. Libraries and the engine are known by name only.
"""

import importlib
import importlib.util
import sys
from argparse import Namespace as Arguments
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from orchestrator.core.code import bytecode, values
from orchestrator.core.code.modules import BUILT_IN, ENGINE, is_library, package_of
from orchestrator.core.code.sources import circumstantial_names, files_digest
from orchestrator.core.hashing import digest
from orchestrator.core.stage import Stage
from orchestrator.core.weights_files import weights_digest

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
        self._classes: list[type] = []
        self._names: set[str] = set()  # all that the functions so far have used
        self.caches: list[Any] = []  # the user's functions that remember their results
        self.imported_late: set[str] = set()  # the modules that functions import when they are called

    def definitions(self, kind: type) -> list[Definition]:
        """All that the class reaches. One that is not at the top level of a module is listed by itself."""
        root = self._digest(kind)
        found = [] if self._home_of(kind) else [Definition(kind.__module__, kind.__qualname__, root)]
        return sorted([*found, *self._drain()])

    def digest_of(self, value: object) -> str:
        """Of any value, together with all that it reaches."""
        return digest(self._digest(value), [each.digest for each in self._drain()])

    def _drain(self) -> Iterator[Definition]:
        while self._waiting:
            yield self.define(*self._waiting.pop())
            if "__subclasses__" in self._names and not self._waiting:  # a class may be picked from those
                classes, self._classes = self._classes, []
                for kind in classes:
                    self._digest_all(type.__subclasses__(kind))

    def define(self, namespace: Namespace, name: str) -> Definition:
        """One definition. It holds only the names of the other definitions that it uses."""
        self._namespace, value, module = namespace, namespace.get(name), namespace.get("__name__", "")
        is_plain = type(value) in PLAIN or isinstance(value, PurePath)
        try:
            if self._home_of(value) is namespace and namespace[name].__qualname__ == name:
                described = digest(self._body(value))
            elif is_plain and self._is_users_file() and name in circumstantial_names(module):
                described = ""
            else:
                described = self._digest(value)
        except RecursionError:  # such as a long linked list
            described = "too deep"
        return Definition(module, name, described + (self._file_named(value) or ""))

    def _is_users_file(self) -> bool:
        """Whether the definition at hand is in a file of the user's, whose text is digested too."""
        return "__file__" in self._namespace and package_of(self._namespace["__name__"]) != BUILT_IN

    def _file_named(self, value: object) -> str | None:
        beside = [Path(file).parent] if (file := self._namespace.get("__file__")) else []
        return weights_digest(value, *beside)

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
            return repr(value) + (self._file_named(value) or "")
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
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return ["objects", self._digest(value.tolist())]
        if isinstance(value, torch.Tensor | np.ndarray):
            return values.array_parts(value)
        if (home := self._home_of(value)) is not None:
            self._follow(home, value.__qualname__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, type | FunctionType):
            return self._body(value)
        return [self._digest(kind), self._file_named(value), self._object(value)]

    def _object(self, value: Any) -> str | None:
        if self._is_followed(type(value).__module__):
            return self._digest(values.contents(value, is_users=True))
        if hasattr(value, "cache_clear") and package_of(self._namespace.get("__name__", "")) != BUILT_IN:
            self.caches.append(value)
        if name := values.exported_name(value):
            return name
        # In a file, the statement that made a tool says all that matters about it.
        if self._is_users_file() and not values.is_data(value):
            return None
        return self._digest(values.contents(value, is_users=False))

    def _body(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return self._class(value) if self._is_followed(value.__module__) else _library_name(value)
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that was never assigned
                cells.append(cell.cell_contents)
        if not self._is_followed(value.__globals__.get("__name__")):
            # A library's decorator or factory holds its arguments. Those of torch.compile are only its state.
            is_compiled = value.__globals__.get("__name__", "").startswith("torch._dynamo")
            held = vars(value).get("__wrapped__"), vars(value).get("registry"), [] if is_compiled else cells
            return [*_library_name(value), self._digest(held)]
        self._names |= bytecode.names_used(value.__code__)
        files = [
            *self._follow_imports(value),
            *filter(None, map(self._file_named, bytecode.texts(value.__code__))),
        ]
        attributes = {name: each for name, each in vars(value).items() if not _is_dunder(name)}
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, cells, attributes
        return [self._digest_all(parts), list(self._follow_globals(value)), files]

    def _class(self, kind: type) -> list[Any]:
        self._classes.append(kind)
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
                default = None if issubclass(kind, Stage) else (field.default, field.default_factory)
                members[name] = field.annotation, default
        return [kind.__qualname__, self._digest(kind.__bases__), self._digest(members)]

    def _follow_globals(self, function: FunctionType) -> Iterator[tuple[str, str]]:
        """Yields the global names that stand for modules or parsed arguments, each with what it is."""
        code, namespace = function.__code__, function.__globals__
        read = bytecode.globals_read(code)
        if {"globals", "eval"} & read.keys():  # it may pick any function, class or constant by its name
            pickable = [
                name
                for name, each in namespace.items()
                if name.isupper() or isinstance(each, type | FunctionType)
            ]
            read |= {name: False for name in pickable if not name.startswith("_")}
        for name in sorted(read.keys() & namespace.keys()):
            if isinstance(module := namespace[name], ModuleType):
                self._enter(module, bytecode.names_used(code), whole=not read[name])
                yield name, module.__name__
            elif isinstance(module, Arguments) and read[name]:  # of which --trials is no part of the method
                used = sorted(bytecode.names_used(code).intersection(vars(module)))
                yield name, self._digest([vars(module)[each] for each in used])
            elif not _is_dunder(name):
                self._follow(namespace, name)

    def _follow_imports(self, function: FunctionType) -> Iterator[str]:
        """They are made now, so that the code in the digest is the code that the function will find.

        Where that cannot be done, this yields a digest of the files that the import might find later.
        """
        code, namespace = function.__code__, function.__globals__
        names, folder = bytecode.names_used(code), Path(namespace.get("__file__") or "notebook").parent
        for statement in bytecode.imports(code):
            if not self._import(statement, namespace.get("__package__"), names):
                yield files_digest(folder, package_of(statement.module.lstrip(".")))
        if {"import_module", "__import__"} & names:
            texts = [*bytecode.texts(code), *(namespace.get(name) for name in sorted(names))]
            modules = [each.strip(".") for each in texts if isinstance(each, str)]
            modules = [each for each in modules if each.replace(".", "_").isidentifier()]
            found = [each for each in modules if self._import(bytecode.Import(each, ()), None, names)]
            # The rest of the name may be computed, or all of it.
            packages = {package_of(each) for each in found if self._is_followed(each)} if found else {""}
            yield from (files_digest(folder, package) for package in sorted(packages))

    def _import(self, statement: bytecode.Import, package: str | None, names: frozenset[str]) -> bool:
        """Import a module of the user's, and follow it. Returns False if it cannot be imported yet."""
        try:
            target = importlib.util.resolve_name(statement.module, package)
            if target == ENGINE:
                self._enter(sys.modules[ENGINE], names, whole=False)
            if not self._is_followed(target):
                return True
            importlib.__import__(target, fromlist=statement.names)
        except Exception:
            return False
        parts = target.split(".")
        chain = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
        below = [f"{target}.{name}" for name in statement.names if f"{target}.{name}" in sys.modules]
        self.imported_late.update(chain, below)
        for name in [*chain, *below]:
            whole = name in below or (name == target and not statement.names)
            self._enter(sys.modules[name], names, whole=whole)
        return True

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
                    # Never all of ours: which submodules models/ has depends on who has imported what.
                    if name in names or (whole and package_of(value.__name__) != BUILT_IN):
                        waiting.append(value)
                elif not _is_dunder(name) and (whole or name in names):
                    self._follow(vars(module), name)


def _library_name(value: type | FunctionType) -> list[Any]:
    """The engine's names are given without their modules, so that it can be rearranged."""
    module = str(value.__module__)
    return [ENGINE if package_of(module) == ENGINE else module, value.__qualname__]
