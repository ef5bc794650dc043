"""Methods, which are chains of stages, and studies, which say what to search in them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import ValidationError

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.space import Distribution
from orchestrator.core.stage import Stage

Objective = Literal["H", "ZSL"]
Params = dict[str, Any]  # values by "stage.field"

_SPELLED = str.maketrans(
    {"λ": "lambda", "α": "alpha", "β": "beta", "γ": "gamma", "τ": "tau", "η": "eta", "σ": "sigma"}
    | {"φ": "phi", "δ": "delta", "μ": "mu", "_": "", "-": ""}
)


def _spelled(name: str) -> str:
    """λ1, lambda1 and lambda_1 are one name."""
    return name.strip().lower().translate(_SPELLED)


@dataclass(frozen=True)
class Method:
    """A backbone, then stages that learn, then perhaps a threshold."""

    name: str
    stages: Mapping[str, Stage]

    def settings(self) -> Params:
        return {
            f"{name}.{key}": value
            for name, stage in self.stages.items()
            for key, value in stage.settings().items()
        }

    def resolve(self, path: str) -> str:
        """The "stage.field" that `path` means."""
        known = {_spelled(name): name for name in self.settings()}
        if _spelled(path) in known:
            return known[_spelled(path)]
        elsewhere = [
            name for key, name in known.items() if key.split(".")[1] == _spelled(path).split(".")[-1]
        ]
        if elsewhere:
            raise UserError(f"Unknown setting {path!r}. Did you mean {' or '.join(elsewhere)}?")
        spellings = {name.translate(_SPELLED) if not name.isascii() else name for name in known.values()}
        raise unknown("setting", path, sorted(spellings))

    def with_params(self, params: Mapping[str, Any]) -> "Method":
        changes: dict[str, dict[str, Any]] = {}
        for path, value in params.items():
            stage_name, key = path.split(".")
            changes.setdefault(stage_name, {})[key] = value
        stages = dict(self.stages)
        for name, fields in changes.items():
            try:
                stages[name] = stages[name].replace(**fields)
            except ValidationError as error:
                first = error.errors()[0]
                where = f"{name}.{first['loc'][0]}={first['input']!r}" if first["loc"] else name
                raise UserError(f"{where} is not allowed: {first['msg']}") from None
        return replace(self, stages=stages)


@dataclass(frozen=True)
class Round:
    """Fields to search together, with the winners of earlier rounds fixed. The first trial is the defaults.

    `window` is how many trials can run at once at the start. It belongs to the study and not to the hardware,
    so that a search repeats anywhere. The default is 8 on features and 2 on images.
    """

    name: str
    space: Mapping[str, Distribution]
    window: int | None = None
    prune: bool = True
    starts: Sequence[Mapping[str, Any]] = ()  # the trials after the first, as departures from the defaults


@dataclass(frozen=True)
class Situation:
    """What a study may adapt to."""

    dataset: str | None = None  # a benchmark's name or "demo"; None for other data
    frozen: bool = False
    quick: bool = False
    has_domains: bool = False


@dataclass(frozen=True)
class Study:
    """A method and its search. Without an `objective`, domain folds maximise ZSL and other folds H."""

    method: Method
    rounds: Sequence[Round] = ()
    objective: Objective | None = None
    dataset: str | None = None
    trials: int = 20
    image_trials: int = 0
    seeds: int = 3
    seed: int = 0  # of the search
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def fix(self, assignments: Mapping[str, Any]) -> "Study":
        """The study with these fields set, and taken out of the search."""
        params: Params = {}
        for path, value in assignments.items():
            if params.setdefault(name := self.method.resolve(path), _parsed(value)) != _parsed(value):
                raise UserError(f"{name} is set twice, to different values")
        method = self.method.with_params(params)
        rounds = []
        for round_ in self.rounds:
            space = {method.resolve(path): values for path, values in round_.space.items()}
            rounds.append(replace(round_, space={path: space[path] for path in space if path not in params}))
        settings = method.settings()
        fixed = {**self.fixed, **{path: settings[path] for path in params}}
        return replace(self, method=method, rounds=rounds, fixed=fixed)


def _parsed(value: Any) -> Any:
    """Pydantic reads numbers and booleans from text; None and lists are left to us."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in ("none", "null"):
        return None
    try:
        return json.loads(text) if text.startswith("[") else text
    except json.JSONDecodeError:
        return text
