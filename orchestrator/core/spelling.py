"""Finding the setting that a typed name means. `λ1`, `lambda1` and `lambda_1` are one name."""

import unicodedata
from collections.abc import Sequence

from orchestrator.core.errors import UserError, unknown


def _greek_names() -> dict[int, str]:
    names: dict[int, str] = {}
    for point in range(ord("α"), ord("ω") + 1):
        name = unicodedata.name(chr(point)).split()[-1].lower().replace("lamda", "lambda")
        names |= {point: name, ord(chr(point).upper()): name.title()}
    return names


_GREEK = _greek_names()


def _exact(name: str) -> str:
    """As Python reads an identifier, so that the micro sign is the letter μ."""
    return unicodedata.normalize("NFKC", name.strip())


def _spelled_out(name: str) -> str:
    return _exact(name).translate(_GREEK)


def _unpunctuated(name: str) -> str:
    return _spelled_out(name).replace("_", "").replace("-", "")


def _caseless(name: str) -> str:
    return _unpunctuated(name).lower()


def find_setting(typed: str, known: Sequence[str]) -> str:
    """The "stage.field" that is closest to what was typed. Two that are equally close are an error."""
    for form in (_exact, _spelled_out, _unpunctuated, _caseless):
        found = [name for name in known if form(name) == form(typed)]
        if len(found) > 1:
            raise UserError(f"{typed!r} could mean {' or '.join(found)}. Give its exact name.")
        if found:
            return found[0]
    field = _caseless(typed).split(".")[-1]
    if elsewhere := [name for name in known if _caseless(name).split(".")[1] == field]:
        raise UserError(f"Unknown setting {typed!r}. Did you mean {' or '.join(elsewhere)}?")
    raise unknown("setting", typed, sorted(map(_spelled_out, known)))


def value_text(value: object) -> str:
    """A setting's value as people write it: 5, and not 5.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
