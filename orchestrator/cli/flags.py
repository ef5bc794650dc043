"""The flags that describe a sweep, made from its options. Parsing them loads nothing heavy."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from typing import Any

from orchestrator.core.errors import UserError
from orchestrator.core.options import Options

FLAGS = {option.name: option for option in fields(Options) if option.metadata}
ASSIGNMENTS = [name for name, option in FLAGS.items() if option.default_factory is dict]


def _assignment(text: str) -> tuple[str, str]:
    path, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form stage.field=value")
    return path, value


MANY_ASSIGNMENTS: dict[str, Any] = {"type": _assignment, "action": "extend", "nargs": "+", "default": []}


def names(text: str) -> list[str]:
    if listed := [name.strip() for name in text.split(",") if name.strip()]:
        return listed
    raise ArgumentTypeError("name at least one")


def _add_flag(parser: ArgumentParser, option: Field[Any]) -> None:
    default = option.default if option.default_factory is MISSING else option.default_factory()
    flag: dict[str, Any] = {"default": default}
    if option.default is False:
        flag = {"action": "store_true"}
    elif option.name in ASSIGNMENTS:
        flag = MANY_ASSIGNMENTS
    elif option.name == "data":
        flag = {"action": "append", "default": []}
    elif option.name == "folds":
        flag["type"] = names
    parser.add_argument(f"--{option.name.replace('_', '-')}", **flag, **option.metadata["flag"])


def add_workspace_flag(parser: ArgumentParser) -> None:
    _add_flag(parser, FLAGS["workspace"])


def add_sweep_flags(parser: ArgumentParser) -> None:
    for option in FLAGS.values():
        _add_flag(parser, option)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--plan", action="store_true", help="print stages, cache hits, trials and resources; store nothing")
    add("--fetch", action="store_true", help="only download the data and weights, for a run that is offline")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def by_field(assignments: Sequence[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for path, value in assignments:
        if values.setdefault(path, value) != value:
            raise UserError(f"{path} is given twice, with different values")
    return values


def sweep_options(arguments: Namespace, study: str, data: str | None) -> Options:
    """The options of one of the command's studies, on one of its data sets."""
    values = {name: getattr(arguments, name) for name in FLAGS}
    values |= {name: by_field(values[name]) for name in ASSIGNMENTS}
    return Options(study, **{**values, "data": data})
