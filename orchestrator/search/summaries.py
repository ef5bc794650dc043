"""The records that describe a study as a whole."""

import time
from collections import Counter

from orchestrator.core.metrics import interval, mean_metrics
from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Origin, Result, State
from orchestrator.core.store import redact
from orchestrator.data.folds import Fold, fold_names
from orchestrator.search.design import Design
from orchestrator.tracking.tracker import tracking_uri


def _origin(design: Design) -> Origin:
    return Origin(
        source=design.source,
        frozen=design.frozen,
        preset=design.preset,
        share_backbone=design.share_backbone,
        settings=design.settings({}),
        data=design.data,
        code={name: design.chains.code(stage).digest for name, stage in design.learners.items()},
        software=software(),
    )


def _variant(design: Design) -> str | None:
    return next(
        (str(value) for path, value in design.settings({}).items() if path.endswith(".variant")), None
    )


def fold_facts(design: Design, fold: Fold) -> dict[str, object]:
    domains, trained_on = design.dataset.domains, design.dataset.domain_ids[fold.final.train_rows]
    return {
        "selection": "none: settings replayed from an earlier study" if design.chosen else fold.selection,
        "validation_domain": fold.validation_domain,
        "test_split": design.chains.split_key(fold.final),
        "origin": _origin(design).model_dump(),
        "sources": [name for number, name in enumerate(domains) if number in trained_on],
    }


def header(design: Design) -> dict[str, object]:
    data = design.data
    tags = {
        "method": design.study.method.name,
        "variant": _variant(design),
        "preset": design.preset,
        "objective": design.objective,
        "dataset": data["name"],
        "data.fingerprint": data["fingerprint"],
        "data.features": data["features"],
        "data.official_features": str(data["official_features"]).lower(),
        "data.notes": " ".join(design.dataset.notes),
    }
    return {
        "name": design.name,
        "created": time.time(),
        "definition": design.definition,
        "searched": [path for step in design.steps for path in step.space],
        "threshold": design.threshold and design.threshold[0],
        "tags": {key: value for key, value in tags.items() if value},
        "classes": design.dataset.classes,
        "layout": data["layout"],
        "folds": fold_names(design.dataset),
    }


def result_of(design: Design, folds: dict[str, FoldResult], trials: Counter[State]) -> Result:
    by_seed = [mean_metrics(seed) for seed in zip(*(fold.seeds for fold in folds.values()), strict=True)]
    test, notes = mean_metrics(by_seed), list(design.dataset.notes)
    if len(design.dataset.domains) > 1 and "H" in test:
        notes.append("On domain folds U, S and H are our extension of the protocol, whose own score is ZSL.")
    if design.preset:
        notes.append(f"The {design.preset} preset shrank this study: its scores are not the method's best.")
    if design.shared_by_seeds:
        notes.append(
            f"The seeds share {', '.join(design.shared_by_seeds)}; the interval omits that variation."
        )
    return Result(
        study=design.name,
        test=test,
        interval={name: interval([seed[name] for seed in by_seed]) for name in test},
        folds=folds,
        trials={"complete": trials["complete"], "failed": trials["failed"], "pruned": trials["pruned"]},
        seeds=design.study.seeds,
        method=design.study.method.name,
        variant=_variant(design),
        objective=design.objective,
        preset=design.preset,
        fixed=dict(design.study.fixed),
        shared_by_seeds=design.shared_by_seeds,
        data=design.data,
        notes=notes,
        version=design.folder.version,
        workspace=str(design.store),
        tracking_uri=redact(tracking_uri(design.store)),
        origin=_origin(design),
    )
