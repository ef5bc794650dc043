"""The digests that release 0.1.0 gave to code, by which its workspaces and models are recognised.

They hashed the text of a stage's module together with that of the method modules that it imported. So to
recognise a user's stage we need the built-in modules' text as it was then, which released-models.zip holds.
"""

import ast
import inspect
import itertools
import sys
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType

from orchestrator.core.code.modules import BUILT_IN, ENGINE, is_installed, package_of, source_file
from orchestrator.core.code.shipped import read_list, shipped_source
from orchestrator.core.code.sources import without_docstrings
from orchestrator.core.hashing import digest
from orchestrator.core.stage import Stage

ARCHIVE = Path(__file__).with_name("released-models.zip")


def released_digests(kind: type[Stage]) -> set[str]:
    """There may be several, since two things that cannot be known today decided what was hashed.

    An import inside a function counted only if it had been made already. And search_spaces counted if the
    stage's file lay in or above the checkout.
    """
    bases = [
        base for base in kind.__mro__ if issubclass(base, Stage) and package_of(base.__module__) != ENGINE
    ]
    typed_in = [_bytecode(base) for base in bases if source_file(base.__module__) is None]
    modules = [base.__module__ for base in bases]
    try:
        return {
            digest(_texts(modules, in_functions=in_functions, in_checkout=in_checkout), typed_in)
            for in_functions, in_checkout in itertools.product((False, True), repeat=2)
        }
    except (OSError, SyntaxError):  # a file has been removed or is being edited
        return set()


def _texts(modules: list[str], *, in_functions: bool, in_checkout: bool) -> list[str]:
    packages, listed = {BUILT_IN, *map(package_of, modules)}, read_list()
    homes = [file.parent for name in modules if (file := source_file(name)) and not is_installed(file)]
    texts: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name in texts or package_of(name) == ENGINE:
            continue
        file = source_file(name)
        beside = file and not is_installed(file) and any(file.is_relative_to(home) for home in homes)
        is_method = package_of(name) == BUILT_IN
        as_released = (file is None or shipped_source(name, listed)) if is_method else in_checkout
        if name in _archive() and as_released:
            source, package = _archive()[name]
        elif file and (beside or package_of(name) in packages):
            source, package = file.read_bytes(), sys.modules[name].__package__ or ""
        else:
            continue
        tree = without_docstrings(source)
        waiting += _imports(tree, package, in_functions)
        texts[name] = ast.unparse(tree)
    return sorted(texts.values())


@cache
def _archive() -> dict[str, tuple[bytes, str]]:
    """Each module's text and package, by its name."""
    found = {}
    with zipfile.ZipFile(ARCHIVE) as archive:
        for path in archive.namelist():
            if path.endswith(".py"):
                package, _, stem = path.removesuffix(".py").replace("/", ".").rpartition(".")
                found[package if stem == "__init__" else f"{package}.{stem}"] = archive.read(path), package
    return found


def _imports(node: ast.AST, package: str, in_functions: bool) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = package.rsplit(".", node.level - 1)[0] if node.level else None
        module = ".".join(filter(None, [parent, node.module]))
        yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]
    elif in_functions or not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package, in_functions)


def _bytecode(kind: type) -> list[object]:
    """For a stage typed into a notebook, which has no file."""

    def describe(value: object) -> object:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, [describe(each) for each in value.co_consts]]
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    return [describe(value.__code__) for value in vars(kind).values() if inspect.isfunction(value)]
