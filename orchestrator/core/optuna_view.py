"""A round's stored trials as an Optuna study, for Optuna's plots, importances and dashboard."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from orchestrator.core.records import Run
from orchestrator.core.space import ANY_VALUE, Distribution, contains, from_text

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def as_optuna_study(
    header: Mapping[str, Any],
    trials: Sequence[Run],
    name: str | None = None,
    storage: optuna.storages.BaseStorage | None = None,
) -> optuna.Study:
    """`trials` are those of one round and fold, and `header` is their study's. Nothing writes back."""
    first = trials[0]
    space = {
        path: _widened(
            from_text(header["definition"][f"{path} in round {first.round}"]),
            [run.params[path] for run in trials],
        )
        for path in first.params
    }
    objective = "H" if header["threshold"] in space else header["tags"]["objective"]
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    name = name or f"{header['name']} {first.fold} {first.round}"
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
    study.set_user_attr("objective", f"validation {objective}")
    study.add_trials(_frozen(run, space, objective) for run in trials)
    return study


def _widened(values: Distribution, tried: Sequence[Any]) -> Distribution:
    """The first trial has the defaults, which may lie outside the search. Optuna would refuse it."""
    if isinstance(values, CategoricalDistribution):
        choices = list(values.choices)
        choices += [value for place, value in enumerate(tried) if value not in [*choices, *tried[:place]]]
        return CategoricalDistribution(choices)
    assert isinstance(values, FloatDistribution | IntDistribution)
    numbers = [value for value in tried if isinstance(value, int | float) and (value > 0 or not values.log)]
    if values == ANY_VALUE:
        return FloatDistribution(min(numbers), max(numbers))
    if all(contains(values, number) for number in numbers):
        return values
    kind: Any = type(values)
    return kind(min(values.low, *numbers), max(values.high, *numbers), log=values.log)


def _frozen(run: Run, space: Mapping[str, Distribution], objective: str) -> FrozenTrial:
    params = {path: value for path, value in run.params.items() if contains(space[path], value)}
    curve = run.curves.get(list(run.artifacts)[-1], []) if run.artifacts else []
    metric = f"val/{objective}"
    facts = {f"val/{name}": score for name, score in run.metrics.items()}
    return FrozenTrial(
        number=run.number,
        trial_id=run.number,
        state=STATES[run.state],
        value=run.metrics.get(objective),
        datetime_start=datetime.fromtimestamp(run.started),
        datetime_complete=datetime.fromtimestamp(run.ended),
        params=params,
        distributions={path: space[path] for path in params},
        user_attrs={"trial": run.number, **facts, **({"error": run.error} if run.error else {})},
        system_attrs={},
        intermediate_values={int(entry["step"]): entry[metric] for entry in curve if metric in entry},
    )
