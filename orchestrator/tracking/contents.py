"""What MLflow shows for a trial, a final seed, a fold and the mean over folds.

MLflow's parallel coordinates draw a value that a run lacks just above the best one, but draw no line for a
run that has a NaN. So every run has every score and every searched setting, as NaN where it has no value.
"""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from orchestrator.core.metrics import Metrics, interval, mean_metrics
from orchestrator.core.records import FoldResult, Run, StudyFolder

Header = Mapping[str, Any]

PARENT = "mlflow.parentRunId"
# MLflow has no status for a pruned trial, and KILLED looks like a failure.
STATUS = {"running": "RUNNING", "complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
PRUNED_MARK = " pruned"
NO_SCORES = {f"{side}/{name}": math.nan for side in ("val", "test") for name in ("H", "U", "S", "ZSL")}
NO_VALUE = "NaN"  # a param's, in the spelling that the UI reads as a number
MAX_TAG_LENGTH, MAX_PARAM_LENGTH = 5000, 6000


@dataclass(frozen=True)
class RunContents:
    """All that one MLflow run should hold."""

    record: str  # what it shows: a tag by which the run is found again
    name: str
    started: int  # in milliseconds
    tags: dict[str, str]
    scores: Metrics
    params: dict[str, str] = field(default_factory=dict)
    chosen: Collection[str] = ()  # the params that the scores belong to: other values need another run
    curves: dict[str, dict[int, float]] = field(default_factory=dict)  # by key and step


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def mlflow_key(name: str) -> str:
    """`name`, without the characters that MLflow refuses."""
    return re.sub(r"[^\w./ -]", "_", name)


def param_text(value: object) -> str:
    """A small number is written out, since a narrow column would cut 3.21456e-05 to 3.21."""
    text = str(value)
    if re.fullmatch(r"-?\d(\.\d+)?e-\d\d", text):
        return format(Decimal(text), "f")
    return text[:MAX_PARAM_LENGTH]


def read_header(folder: StudyFolder) -> Header:
    """The study's stored header, with its version and what is known of each fold."""
    header = folder.read("study")
    defaults = {"started": header["created"]}  # release 0.1.0 did not store when a fold started
    return {
        **header,
        "version": folder.version,
        "tags": {**header["tags"], "study.version": folder.version},
        "fold_facts": {facts["name"]: {**defaults, **facts} for facts in folder.folds()},
    }


def run_contents(header: Header, run: Run, parent_id: str) -> RunContents:
    """A trial or a final seed."""
    is_final, threshold = run.kind == "final", header["threshold"]
    stages = {*run.artifacts, *map(_stage, run.params)}
    settings = {**run.settings, "seed" if is_final else "trial": run.number}
    chosen = list(run.params)
    if threshold:
        # A training trial is ranked at its best threshold, and not at the one in its settings.
        settings[threshold] = NO_VALUE if run.threshold is None else run.threshold
        stages.add(_stage(threshold))
        chosen.append(threshold)
    params = _params(header, settings, stages)
    if threshold and run.state == "running":  # params cannot change, so the threshold waits for the end
        waiting = mlflow_key(threshold), mlflow_key(threshold.partition(".")[2])
        params = {key: value for key, value in params.items() if key not in waiting}
    curves: dict[str, dict[int, float]] = {}
    for stage, curve in run.curves.items():
        for report in curve:
            for key, value in report.items():
                if key != "step":
                    curves.setdefault(mlflow_key(f"{stage}/{key}"), {})[int(report["step"])] = value
    tags = {"kind": run.kind, "round": run.round, "series": run.series, "state": run.state}
    tags |= {**run.provenance, PARENT: parent_id}
    return RunContents(
        record=run.path,
        name=_name(header, run),
        started=milliseconds(run.started),
        tags=_as_tags({**_fold_tags(header, run.fold), **tags, "error": run.error or None}),
        scores=NO_SCORES | _prefixed("test" if is_final else "val", run.metrics),
        params=params,
        chosen=[mlflow_key(path) for path in chosen],
        curves=curves,
    )


def fold_contents(header: Header, fold: str, result: FoldResult | None = None) -> RunContents:
    """The parent of a fold's runs. With a `result` it has the winning settings and their scores."""
    facts, tags = header["fold_facts"][fold], {**_fold_tags(header, fold), "kind": "fold"}
    scores, params = NO_SCORES, {}
    if result:
        tags |= {"series": result.series, **_prefixed("chosen", result.params, ".")}
        scores = _test_scores(result.test, result.interval, len(result.seeds))
        scores |= _prefixed("val", result.val)
        settings = {**facts["origin"]["settings"], **result.params}
        params = _params(header, settings, set(map(_stage, settings)))
    return RunContents(
        record=f"fold:{fold}",
        name=f"{fold} · {header['version'][:6]}",
        started=milliseconds(facts["started"]),
        tags=_as_tags(tags),
        scores=scores,
        params=params,
        chosen=[mlflow_key(path) for path in header["searched"]],
    )


def mean_contents(header: Header, results: Mapping[str, FoldResult]) -> RunContents:
    """The mean over these folds, on the seeds that all have. Each fold chose its own settings."""
    folds = [header["fold_facts"][fold] for fold in results]
    seeds = [mean_metrics(seed) for seed in zip(*(each.seeds for each in results.values()), strict=False)]
    test = mean_metrics(seeds)
    intervals = {name: interval([seed[name] for seed in seeds]) for name in test}
    settings = {**folds[0]["origin"]["settings"], **dict.fromkeys(header["searched"], NO_VALUE)}
    for path in {path for result in results.values() for path in result.params}:
        values = [result.params.get(path) for result in results.values()]
        if any(value != values[0] for value in values):  # a replay gives each fold settings of its own
            settings[path] = NO_VALUE
    return RunContents(
        record="mean",
        name=f"mean · {header['version'][:6]}",
        started=milliseconds(max(facts["started"] for facts in folds)),
        tags=_as_tags({**header["tags"], "kind": "mean", "folds": ", ".join(results)}),
        scores={**_test_scores(test, intervals, len(seeds)), "folds": len(folds)},
        params=_params(header, settings, set(map(_stage, settings))),
    )


def _name(header: Header, run: Run) -> str:
    """What tells a run from its neighbours comes first, as the UI cuts long names."""
    name = f"{'seed' if run.kind == 'final' else run.round} {run.number}"
    if run.state == "pruned":
        name += PRUNED_MARK
    return f"{name} · {run.fold}" if len(header["folds"]) > 1 else name


def _fold_tags(header: Header, fold: str) -> dict[str, Any]:
    choice = {key: header["fold_facts"][fold][key] for key in ("selection", "validation_domain")}
    return {**header["tags"], "fold": fold, **choice}


def _params(header: Header, settings: Mapping[str, Any], stages: Collection[str]) -> dict[str, str]:
    """Every field as stage.field, and the searched ones and the papers' symbols also by their own name.

    `stages` are those that ran. Where two have a field of one name, the later one gives it.
    """
    params = {"trial": NO_VALUE, "seed": NO_VALUE, **settings}
    for path, value in settings.items():
        stage, _, name = path.partition(".")
        is_searched = path in header["searched"]
        if is_searched and stage not in stages:
            params[path] = NO_VALUE
        if is_searched or not name.isascii():
            params.setdefault(name, NO_VALUE)
            if stage in stages and value is not None:
                params[name] = value
    return {mlflow_key(key): param_text(value) for key, value in params.items()}


def _stage(path: str) -> str:
    return path.partition(".")[0]


def _prefixed(prefix: str, values: Mapping[str, Any], separator: str = "/") -> dict[str, Any]:
    return {f"{prefix}{separator}{key}": value for key, value in values.items()}


def _test_scores(test: Metrics, intervals: Mapping[str, float | None], seeds: int) -> Metrics:
    widths = {f"{name}_ci95": math.nan if width is None else width for name, width in intervals.items()}
    return {**NO_SCORES, **_prefixed("test", test | widths), "seeds": seeds}


def _as_tags(tags: Mapping[str, object]) -> dict[str, str]:
    """A long text keeps its end, where a traceback names the cause."""
    return {mlflow_key(key): str(value)[-MAX_TAG_LENGTH:] for key, value in tags.items() if value is not None}
