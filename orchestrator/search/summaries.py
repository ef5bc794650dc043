"""The records that describe a study as a whole."""

import time
from pathlib import Path
from typing import Any

from orchestrator.core.budget import Trials
from orchestrator.core.metrics import interval, mean_metrics
from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Origin
from orchestrator.core.result import Result
from orchestrator.core.store import redact
from orchestrator.data.folds import Fold, fold_names
from orchestrator.search.resolved import ResolvedStudy, trains_on_images
from orchestrator.tracking.address import tracking_uri


def _origin(design: ResolvedStudy) -> Origin:
    return Origin(
        source=design.source,
        frozen=design.options.frozen,
        preset=design.options.preset,
        share_backbone=design.options.share_backbone,
        settings=design.settings({}),
        data=design.data,
        code={name: design.keys.code(stage).digest for name, stage in design.learners.items()},
        software=software(),
    )


def _variant(design: ResolvedStudy) -> str | None:
    return next(
        (str(value) for path, value in design.settings({}).items() if path.endswith(".variant")), None
    )


def fold_facts(design: ResolvedStudy, fold: Fold) -> dict[str, object]:
    domains, trained_on = design.dataset.domains, design.dataset.domain_ids[fold.final.train_rows]
    return {
        "selection": "none: settings replayed from an earlier study" if design.chosen else fold.selection,
        "validation_domain": fold.validation_domain,
        "test_split": design.keys.split_key(fold.final),
        "origin": _origin(design).model_dump(),
        "sources": [name for number, name in enumerate(domains) if number in trained_on],
    }


def header(design: ResolvedStudy, stored: dict[str, Any] | None) -> dict[str, object]:
    """What describes a version of a study. Each sweep brings the `stored` header up to date."""
    data, options, stored = design.data, design.options, stored or {}
    tags = {
        "method": design.study.method.name,
        "variant": _variant(design),
        "preset": design.options.preset,
        "objective": design.objective,
        "dataset": data["name"],
        "data.fingerprint": data["fingerprint"],
        "data.features": data["features"],
        "data.official_features": str(data["official_features"]).lower(),
        "data.notes": " ".join(design.dataset.notes),
    }
    # A field that is set to the value that it had anyway makes no new version, and so no ablation.
    fixed = {path: value for path, value in design.study.fixed.items() if path in stored.get("fixed", [path])}
    first_written = {
        "name": design.name,
        "created": time.time(),
        "definition": design.definition,
        "searched": [path for step in design.rounds for path in step.space],
        "threshold": design.threshold and design.threshold[0],
        "tags": {key: value for key, value in tags.items() if value},
        "classes": design.dataset.classes,
        "layout": data["layout"],
        "folds": fold_names(design.dataset),
    }
    return {
        **first_written,
        **stored,
        "fixed": fixed,
        "shrunk": design.shrunk,
        "search_overridden": bool(options.search) and stored.get("search_overridden", not stored),
        "fine_tuned": trains_on_images(design.study.method),
        "objective_overridden": design.objective_overridden,
        "location": str(Path(given).expanduser().resolve()) if (given := design.options.data) else None,
    }


def larger_budget_notes(asked: dict[str, FoldResult], standing: dict[str, FoldResult]) -> list[str]:
    """Says where reports show another result than the one that this sweep was asked for."""
    return [
        f"For fold {name}, reports and MLflow keep the result of a larger budget: {standing[name].budget}."
        for name, result in asked.items()
        if (result.series, result.seeds) != (standing[name].series, standing[name].seeds)
    ]


def result_of(design: ResolvedStudy, folds: dict[str, FoldResult]) -> Result:
    """Where the folds were run with different numbers of seeds, the means are over those that all have."""
    budgets = [fold.budget for fold in folds.values()]
    training = Trials.sum(budget.training for budget in budgets)
    threshold = Trials.sum(budget.threshold for budget in budgets)
    shared = list(dict.fromkeys(stage for budget in budgets for stage in budget.shared_by_seeds))
    by_seed = [mean_metrics(seed) for seed in zip(*(fold.seeds for fold in folds.values()), strict=False)]
    test, notes = mean_metrics(by_seed), list(design.dataset.notes)
    if len(design.dataset.domains) > 1 and "H" in test:
        notes.append("On domain folds U, S and H are our extension of the protocol, whose own score is ZSL.")
    if design.shrunk:
        notes.append(
            f"The {design.options.preset} preset shrank this study: its scores are not the method's best."
        )
    if shared:
        notes.append(f"The seeds share {', '.join(shared)}; the interval omits that variation.")
    return Result(
        study=design.name,
        test=test,
        interval={name: interval([seed[name] for seed in by_seed]) for name in test},
        folds=folds,
        trials=Trials.sum([training, threshold]).by_state(),
        training_trials=training.by_state(),
        threshold_trials=threshold.by_state(),
        seeds=len(by_seed),
        method=design.study.method.name,
        variant=_variant(design),
        objective=design.objective,
        preset=design.options.preset,
        fixed=dict(design.study.fixed),
        shared_by_seeds=shared,
        data=design.data,
        notes=notes,
        version=design.folder.version,
        workspace=str(design.store),
        tracking_uri=redact(tracking_uri(design.store)),
        origin=_origin(design),
    ).stored_in(design.store)
