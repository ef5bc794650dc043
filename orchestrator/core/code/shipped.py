"""The methods as a release ships them, listed in models/shipped.json.

A module that is as shipped counts for its revision alone, and a maintainer raises that only when its numbers
change. So tidying it costs users nothing, while a researcher's own edit is noticed.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestrator.core.code.modules import BUILT_IN, package_of, source_file
from orchestrator.core.code.reach import Definition, Reach
from orchestrator.core.code.sources import tree_digest, without_docstrings
from orchestrator.core.index import ROOT

LIST_FILE = ROOT / BUILT_IN / "shipped.json"


class ShippedModule(BaseModel):
    source: str  # its `source_digest`
    revision: int = 0


def read_list() -> dict[str, ShippedModule]:
    return {name: ShippedModule(**entry) for name, entry in json.loads(LIST_FILE.read_bytes()).items()}


@cache
def source_digest(source: bytes) -> str:
    return tree_digest(without_docstrings(source))


def shipped_source(module: str, listed: dict[str, ShippedModule]) -> bytes | None:
    """The text of a loaded module, if its file is as shipped."""
    file = source_file(module) if package_of(module) == BUILT_IN else None
    if file is None or module not in listed or not file.is_file():
        return None
    source = file.read_bytes()
    try:
        return source if source_digest(source) == listed[module].source else None
    except SyntaxError:  # it is being edited
        return None


def is_defined_by(source: bytes, definition: Definition) -> bool:
    """False where memory differs from the file: it was patched, or imported while it was still edited."""
    namespace = _run(definition.module, source_file(definition.module), source)
    return definition.name in namespace and Reach().define(namespace, definition.name) == definition


@cache
def _run(module: str, file: Path, source: bytes) -> dict[str, Any]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    namespace = {"__name__": module, "__package__": package, "__file__": str(file)}
    exec(compile(source, file, "exec"), namespace)
    return namespace
