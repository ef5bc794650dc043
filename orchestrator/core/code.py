"""Noticing that a method's code has changed since its results were stored."""

import ast
import inspect
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Literal

from orchestrator.core.errors import UserError
from orchestrator.core.hashing import digest
from orchestrator.core.stage import Stage
from orchestrator.core.store import Store, slug

OnCodeChange = Literal["stop", "recompute", "keep"]


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@cache
def code_digest(kind: type[Stage]) -> str:
    """Covers the stage's module and the method modules that it imports; not comments, nor the engine."""
    bases = [base for base in kind.__mro__ if issubclass(base, Stage) and not _is_engine(base.__module__)]
    packages = {"models"} | {base.__module__.split(".")[0] for base in bases}
    homes = [file.parent for base in bases if (file := _file(base.__module__))]
    homes = [home for home in homes if not is_installed(home)]
    sources: dict[str, str] = {}
    pending = [base.__module__ for base in bases]
    while pending:
        name = pending.pop()
        file = _file(name)
        if name in sources or file is None or _is_engine(name):
            continue
        beside = not is_installed(file) and any(file.is_relative_to(home) for home in homes)
        if beside or name.split(".")[0] in packages:
            tree = ast.parse(file.read_bytes())
            pending += _imports(tree, sys.modules[name].__package__ or "")
            sources[name] = _without_docstrings(tree)
    typed_in = [_bytecode(base) for base in bases if _file(base.__module__) is None]
    return digest(sorted(sources.values()), typed_in)


def _is_engine(module: str) -> bool:
    return module.split(".")[0] == "orchestrator"


def _file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if isinstance(file, str) and file.endswith(".py") else None


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, [parent, node.module]))
            yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]


def _without_docstrings(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


def _bytecode(kind: type) -> list[object]:
    """For a stage typed into a notebook, which has no file."""

    def describe(value: object) -> object:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, [describe(each) for each in value.co_consts]]
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    return [describe(value.__code__) for value in vars(kind).values() if inspect.isfunction(value)]


class Revisions:
    """Which version of each stage's code the workspace's results count as. A revision is part of every key.

    Recomputing starts a new revision and leaves the old results in place, where undoing the edit finds them.
    """

    def __init__(self, store: Store, stages: Iterable[tuple[str, Stage]], on_change: OnCodeChange) -> None:
        self._store = store
        self._revisions: dict[type[Stage], str] = {}
        self._unrecorded: set[type[Stage]] = set()
        changed = []
        for name, stage in stages:
            kind, folder = type(stage), self._folder(type(stage))
            known = {file: store.read_json(f"{folder}/{file}") for file in store.files(folder)}
            entry = known.get(f"{code_digest(kind)}.json")
            if entry is None:
                self._unrecorded.add(kind)
                if known:
                    changed.append(f"{name} ({class_name(kind)})")
                if known and on_change == "keep":
                    entry = max(known.values(), key=lambda each: each["time"])
            self._revisions[kind] = entry["revision"] if entry else code_digest(kind)
        if changed and on_change == "stop":
            raise UserError(
                f"These stages' code has changed since their results were stored: {', '.join(changed)}.\n"
                "Add --on-code-change recompute to start afresh (the old results stay), or "
                "--on-code-change keep if the edit cannot affect results."
            )

    @staticmethod
    def _folder(kind: type[Stage]) -> str:
        return f"code/{slug(class_name(kind).replace('.', '-'))}"

    def __getitem__(self, stage: Stage) -> str:
        return self._revisions[type(stage)]

    def record(self, stage: Stage) -> None:
        """Called once the stage has a result, so that mending code that never ran asks no questions."""
        kind = type(stage)
        if kind in self._unrecorded:
            entry = {"revision": self._revisions[kind], "time": time.time()}
            self._store.write_json(f"{self._folder(kind)}/{code_digest(kind)}.json", entry)
            self._unrecorded.remove(kind)
