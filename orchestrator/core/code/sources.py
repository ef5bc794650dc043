"""What the user's files say about the definitions that a stage reaches.

Memory does not show everything: a library's decorator may hide its arguments, and a module that is found by
a computed name is not there until the stage runs.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from orchestrator.core.code.modules import is_installed, source_file
from orchestrator.core.hashing import digest

# A value that is made with one of these says when or where the program runs, and not what it computes.
CIRCUMSTANCES = {"time", "datetime", "uuid", "uuid4", "tempfile", "getpid", "gethostname", "cwd", "__file__"}

_first_seen: dict[str, tuple[object, bytes]] = {}  # by module: one import of it, and its text at that time


def without_docstrings(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return tree


def tree_digest(tree: object) -> str:
    """Blind to comments and layout. Unlike `ast.dump`, it is the same in every Python."""

    def plain(node: object) -> object:
        if isinstance(node, list):
            return [plain(each) for each in node]
        if not isinstance(node, ast.AST):
            return repr(node)
        fields = {name: plain(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]

    return digest(plain(tree))


@cache
def _statements(source: bytes) -> list[ast.stmt]:
    try:
        return without_docstrings(source).body
    except SyntaxError:  # it is being edited
        return []


def _text_now(module: str) -> bytes | None:
    file = source_file(module)
    return file.read_bytes() if file and file.is_file() else None


def _text_as_imported(module: str) -> bytes:
    """As far as can be known: the text when this import of the module was first looked at."""
    loaded = sys.modules.get(module)
    this_import = getattr(loaded, "__spec__", None) or loaded  # a reload makes a new spec
    if module not in _first_seen or _first_seen[module][0] is not this_import:
        _first_seen[module] = this_import, _text_now(module) or b""
    return _first_seen[module][1]


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    parts = [part for node in nodes for part in ast.walk(node)]
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    return names | {part.attr for part in parts if isinstance(part, ast.Attribute)}


def _targets(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        # A decorator may register the function with something else, as singledispatch does.
        return {statement.name} | _names_in(statement.decorator_list)
    if isinstance(statement, ast.Assign):
        return _names_in(statement.targets)
    return _names_in([statement.target]) if isinstance(statement, ast.AnnAssign) else set()


def _defining(source: bytes, names: set[str]) -> str:
    return tree_digest([each for each in _statements(source) if _targets(each) & names])


def definitions_digest(module: str, names: set[str]) -> str:
    """Of the statements that define these names."""
    return _defining(_text_as_imported(module), names)


def is_edited_since_import(module: str, names: set[str]) -> bool:
    before, now = _text_as_imported(module), _text_now(module)
    return now not in (None, before) and _defining(now or b"", names) != _defining(before, names)


def circumstantial_names(module: str) -> frozenset[str]:
    """The module's variables that are made from the time, the process or the module's own location."""
    return _circumstantial(_text_as_imported(module))


@cache
def _circumstantial(source: bytes) -> frozenset[str]:
    found: set[str] = set()
    for each in _statements(source):
        is_assignment = isinstance(each, ast.Assign | ast.AnnAssign)
        if is_assignment and _names_in(ast.iter_child_nodes(each)) & (CIRCUMSTANCES | found):
            found |= _targets(each)
    return frozenset(found)


def files_digest(folder: Path, package: str) -> str:
    """Of the Python files below `folder` that an import of `package` might find; for "", those in it."""
    patterns = [f"**/{package}.py", f"**/{package}/**/*.py"] if package else ["*.py"]
    return digest([tree_digest(_statements(file.read_bytes())) for file in _found(folder, patterns)])


def _found(folder: Path, patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns:
        # Two levels down at most: a study may lie beside a million images.
        for depth in range(3 if pattern.startswith("**/") else 1):
            found = folder.glob("*/" * depth + pattern.removeprefix("**/"))
            yield from sorted(file for file in found if not is_installed(file))
