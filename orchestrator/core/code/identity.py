"""A stage's code as this process has it."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.core.code.modules import BUILT_IN, package_of, source_file, user_modules
from orchestrator.core.code.reach import Definition, Reach
from orchestrator.core.code.released import released_digests
from orchestrator.core.code.shipped import is_defined_by, read_list, shipped_source
from orchestrator.core.code.sources import definitions_digest, is_edited_since_import
from orchestrator.core.hashing import digest
from orchestrator.core.stage import Stage

# The digests that running a stage has left its code with, each mapped to the one that it had before.
_before_running: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Code:
    kind: type[Stage]
    written: str  # a digest of all that the stage reaches and that we did not ship
    parts: dict[str, str]  # the digests that make it up, by the name of a definition or a file
    edited_files: tuple[Path, ...]  # those that Python imported before their last edit
    caches: tuple[Any, ...] = field(repr=False)  # the user's cached functions
    revisions: tuple[tuple[str, int], ...]  # of the shipped modules it reaches whose numbers have changed
    is_patched: bool  # whether a shipped module differs in memory from its file
    built_in: tuple[Definition, ...]  # what it reaches under models/, which workers import for themselves
    folders: frozenset[Path]  # of the modules that it reaches
    imported_late: tuple[ModuleType, ...]  # the user's modules that its functions import

    def __getstate__(self) -> dict[str, Any]:
        """Without what only the driver needs, since it travels with every job."""
        return {**vars(self), "parts": {}, "caches": ()}

    @property
    def digest(self) -> str:
        return digest(self.written, self.revisions) if self.revisions else self.written

    def was_released_as(self, recorded: str) -> bool:
        """Whether release 0.1.0 recorded this code so, leaving aside what later releases changed in it."""
        return not self.is_patched and recorded in released_digests(self.kind)

    def provide_imports(self) -> None:
        """Let the stage's functions import the very modules that the digest covers, on any node."""
        sys.modules.update({module.__name__: module for module in self.imported_late})

    def differs_here(self) -> bool:
        """For a worker: whether its copy of models/ is other code than the driver's."""
        return _differs_here(self.built_in)


def code_of(kind: type[Stage]) -> Code:
    reach = Reach(package_of(base.__module__) for base in kind.__mro__ if issubclass(base, Stage))
    definitions, listed = reach.definitions(kind), read_list()
    sources = {module: shipped_source(module, listed) for module in {each.module for each in definitions}}
    written = [
        each for each in definitions if not ((text := sources[each.module]) and is_defined_by(text, each))
    ]
    revised = sorted(module for module in sources if module in listed and listed[module].revision)
    folders = frozenset(
        file.parent for name in {*sources, *reach.imported_late} if (file := source_file(name))
    )
    late = reach.imported_late.intersection(user_modules(folders)) if reach.imported_late else set()
    parts = [(each.name, each.digest) for each in written]
    edited = []
    for module in sorted(sources):
        if package_of(module) != BUILT_IN and (file := source_file(module)):
            names = {each.name for each in written if each.module == module}
            parts.append((file.name, definitions_digest(module, names)))
            if is_edited_since_import(module, names):
                edited.append(file)
    found = digest(kind.__qualname__, parts)
    return Code(
        kind=kind,
        written=_before_running.get(found, found),
        parts=dict(parts),
        edited_files=tuple(edited),
        caches=tuple(reach.caches),
        revisions=tuple((module, listed[module].revision) for module in revised),
        is_patched=any(sources[each.module] for each in written),
        built_in=tuple(_defined_here(each) for each in definitions if _is_importable(each)),
        folders=folders,
        imported_late=tuple(sys.modules[name] for name in sorted(late)),
    )


@contextmanager
def running(codes: Sequence[Code]) -> Iterator[None]:
    """What stages change in their own modules as they run, such as a counter, is not an edit.

    Cached functions start empty, since they may remember what an earlier version of the code gave.
    """
    for function in (each for code in codes for each in code.caches):
        function.cache_clear()
    try:
        yield
    finally:
        for code in codes:
            if (after := code_of(code.kind).written) != code.written:
                _before_running[after] = code.written


def _is_importable(definition: Definition) -> bool:
    return package_of(definition.module) == BUILT_IN and definition.name.isidentifier()


def _defined_here(definition: Definition) -> Definition:
    """By a walk of its own. One that came through a user's subclass describes inherited fields otherwise."""
    return Reach().define(vars(importlib.import_module(definition.module)), definition.name)


@cache
def _differs_here(definitions: tuple[Definition, ...]) -> bool:
    try:
        return any(_defined_here(each) != each for each in definitions)
    except ImportError:
        return True
