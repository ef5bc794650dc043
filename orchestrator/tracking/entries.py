"""A finished trial or seed in MLflow's terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.core.records import Run

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
MAX_TAG_LENGTH, MAX_PARAM_LENGTH = 5000, 6000


@dataclass(frozen=True)
class Entry:
    name: str
    status: str
    started: int  # in milliseconds
    ended: int  # and the time of every metric
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, dict[int, float]]  # by key and step


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


def as_tags(tags: Mapping[str, object]) -> dict[str, str]:
    """A long text keeps its end, where a traceback names the cause."""
    return {_key(key): str(value)[-MAX_TAG_LENGTH:] for key, value in tags.items() if value is not None}


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def entry_of(run: Run, header: Mapping[str, Any], fold_tags: Mapping[str, str]) -> Entry:
    """`header` is the study's."""
    is_final = run.kind == "final"
    metrics = {f"{'test' if is_final else 'val'}/{key}": {0: value} for key, value in run.metrics.items()}
    for stage, curve in run.curves.items():
        for report in curve:
            for key in report.keys() - {"step"}:
                metrics.setdefault(_key(f"{stage}/{key}"), {})[int(report["step"])] = report[key]
    tags = {"record": run.path, "kind": run.kind, "round": run.round, "series": run.series, **run.provenance}
    return Entry(
        name=f"{run.fold} {'seed' if is_final else run.round} {run.number}",
        status=STATUS[run.state],
        started=milliseconds(run.started),
        ended=milliseconds(run.ended),
        tags={**fold_tags, **as_tags({**tags, "state": run.state, "error": run.error or None})},
        params={_key(key): str(value)[:MAX_PARAM_LENGTH] for key, value in _params(run, header).items()},
        metrics=metrics,
    )


def _params(run: Run, header: Mapping[str, Any]) -> dict[str, Any]:
    """Every field as stage.field, and the searched ones and the papers' symbols also by their own name.

    Where two stages have a field of one name, the later stage that ran gives it.
    """
    ran = {*run.artifacts, *(path.split(".")[0] for path in run.params)}
    settings, threshold = {**run.settings}, header["threshold"]
    if threshold and run.threshold is not None:
        settings[threshold] = run.threshold  # for a training trial, the one that it was ranked at
        ran.add(threshold.split(".")[0])
    short = {}
    for path, value in settings.items():
        stage, field = path.split(".")
        if stage in ran and value is not None and (path in header["searched"] or not field.isascii()):
            short[field] = value
    return {**settings, **short, "seed" if run.kind == "final" else "trial": run.number}
