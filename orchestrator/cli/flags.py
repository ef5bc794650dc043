"""The flags that describe a sweep. Parsing them loads nothing heavy."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from orchestrator.core.defaults import STALL_MINUTES, default_workspace
from orchestrator.core.errors import UserError


def _assignment(text: str) -> tuple[str, str]:
    path, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form stage.field=value")
    return path, value


def names(text: str) -> list[str]:
    if listed := [name.strip() for name in text.split(",") if name.strip()]:
        return listed
    raise ArgumentTypeError("name at least one")


def add_workspace_flag(parser: ArgumentParser) -> None:
    text = "the folder or s3:// address where everything is stored (default: $ZSL_WORKSPACE, or ./runs)"
    parser.add_argument("--workspace", default=default_workspace(), metavar="DIR", help=text)


def add_sweep_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="PATH", help="where the data is; the layout is recognised")
    add(
        "--frozen",
        action="store_true",
        help="keep the backbone fixed, and use shipped features if there are any",
    )
    add(
        "--trials", type=int, metavar="N", help="trials a fold in each round on features; 0 runs the defaults"
    )
    add("--image-trials", type=int, metavar="N", help="the same for rounds that train on images")
    add("--seeds", type=int, metavar="N", help="how often the winner is retrained and tested")
    add("--folds", type=names, metavar="A,B", help="the target domains to run (default: all)")
    add(
        "--set",
        type=_assignment,
        action="extend",
        nargs="+",
        default=[],
        metavar="STAGE.FIELD=VALUE",
        help="fix a field and take it out of the search; Greek letters may be spelled out",
    )
    add("--objective", type=str.upper, choices=["H", "ZSL"], help="the validation score to maximise")
    add("--preset", choices=["quick"], help="shrink the study to what a laptop can do")
    add("--share-backbone", action="store_true", help="fine-tune one final backbone for all seeds")
    add_workspace_flag(parser)
    add(
        "--address",
        metavar="HOST:PORT",
        help="the Ray cluster to join, or auto; local starts a private Ray even on a cluster's head",
    )
    add("--workers", type=int, metavar="N", help="Ray Train workers of one trial on images")
    add("--local", action="store_true", help="no Ray and one process, so that a debugger works")
    add(
        "--on-code-change",
        choices=["stop", "recompute", "keep"],
        default="stop",
        help="what to do with stored results of a stage whose code has changed (default: stop)",
    )
    add(
        "--stall-minutes",
        type=float,
        default=STALL_MINUTES,
        metavar="N",
        help="fail a trial that makes no step for this long (default: %(default)g)",
    )
    add("--yes", action="store_true", help="go ahead with large downloads, and long runs without a GPU")
    add("--plan", action="store_true", help="print stages, cache hits, trials and resources; store nothing")
    add("--json", action="store_true", help="print the result as one JSON object")


def sweep_options(arguments: Namespace, *, leave: tuple[str, ...]) -> dict[str, Any]:
    """The keyword arguments of `Sweep`: every flag but --plan, --json and the command's own, in `leave`."""
    assignments: dict[str, str] = {}
    for path, value in arguments.set:
        if assignments.setdefault(path, value) != value:
            raise UserError(f"{path} is set twice, to different values")
    options = {key: value for key, value in vars(arguments).items() if key not in ("plan", "json", *leave)}
    return {**options, "set": assignments}
