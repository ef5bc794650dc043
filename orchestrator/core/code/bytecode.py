"""What a function's compiled code does and refers to, without its comments, docstring or layout."""

import bisect
import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import CodeType

from orchestrator.core.hashing import digest

# Where these appear depends on line breaks and on the size of the tables that instructions index.
PADDING = ("NOP", "EXTENDED_ARG")


@dataclass(frozen=True)
class Import:
    module: str  # with a leading dot for each level of a relative import
    names: tuple[str, ...]  # those after `from module import`


@cache
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in PADDING]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, tuple):
        return [_constant(each) for each in value]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


@cache
def code_digest(code: CodeType) -> str:
    """Of the signature and the instructions, with their arguments as values and their jumps as positions."""
    instructions = _instructions(code)
    offsets = [each.offset for each in instructions]

    def argument(instruction: dis.Instruction) -> object:
        if instruction.opcode in dis.hasconst:
            return _constant(code.co_consts[instruction.arg or 0])
        if instruction.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, instruction.argval)
        return repr(instruction.argval)

    handlers = [
        [bisect.bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
    return digest(signature, [(each.opname, argument(each)) for each in instructions], handlers)


def globals_read(code: CodeType) -> dict[str, bool]:
    """Each global name that the code reads, and whether it only ever takes attributes of it."""
    found: dict[str, bool] = {}
    for part in _with_nested(code):
        for instruction, following in itertools.pairwise(_instructions(part)):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                dotted = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                found[instruction.argval] = dotted and found.get(instruction.argval, True)
    return found


def names_used(code: CodeType) -> frozenset[str]:
    """Of globals, attributes and imports alike."""
    return frozenset(name for part in _with_nested(code) for name in part.co_names)


def texts(code: CodeType) -> list[str]:
    """The strings that the code holds."""
    loaded = (
        each.argval
        for part in _with_nested(code)
        for each in _instructions(part)
        if each.opname == "LOAD_CONST"
    )
    return [each for each in loaded if isinstance(each, str)]


def imports(code: CodeType) -> Iterator[Import]:
    """The import statements in the code."""
    for part in _with_nested(code):
        instructions = _instructions(part)
        for level, names, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
            if statement.opname == "IMPORT_NAME":
                yield Import("." * level.argval + statement.argval, names.argval or ())
