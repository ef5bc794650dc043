"""A searched field's values as text: the form that --search takes, and that a study's definition holds."""

import ast
import json
import math
from collections.abc import Sequence
from typing import Any

ANY_THRESHOLD = "the range of the scores"


def range_text(low: float, high: float, *, log: bool, whole: bool, step: float | None = None) -> str:
    """Such as `0:1`, `log:0.1:10` or `int:1:8`. A fourth part is the step."""
    if math.isinf(low):
        return ANY_THRESHOLD
    kind = ("log" if log else "") + ("int" if whole else "")
    numbers = [repr(float(number)).removesuffix(".0") for number in (low, high, step) if number is not None]
    return ":".join([kind, *numbers] if kind else numbers)


def choices_text(values: Sequence[Any]) -> str:
    return json.dumps(list(values), ensure_ascii=False)


def from_first_release(stored: str) -> str:
    """Release 0.1.0 stored the `repr` of its own classes, Range and Choice. Any other text stays as it is."""
    if not stored.startswith(("Range(", "Choice(")):
        return stored
    if stored.startswith("Range(low=-inf"):
        return ANY_THRESHOLD
    call: Any = ast.parse(stored, mode="eval").body
    # A NumPy number was written as a call, such as np.float64(0.1).
    plain = _WithoutCalls().generic_visit(call)
    found = {each.arg: ast.literal_eval(each.value) for each in plain.keywords}  # type: ignore[attr-defined]
    return choices_text(found["examples"]) if "examples" in found else range_text(**found)


class _WithoutCalls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node.args[0]
