"""How each round's search went, and which of its fields mattered. All scores are validation scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orchestrator.core.records import Run
from orchestrator.reports.figures.plot import Plot, dots, legend_below, legend_label, literal, panels, stroke
from orchestrator.reports.snapshot import StoredStudy

MIN_TRIALS = 6  # for an importance
Trials = dict[str, list[Run]]  # by fold


def searches(study: StoredStudy) -> dict[str, Trials]:
    """By round. One that was searched again after an earlier winner changed shows the search in force."""
    rounds: dict[str, Trials] = {}
    order = study.header["searched"]
    for fold in study.facts:
        series: dict[str, dict[str, list[Run]]] = {}
        for run in study.folder.runs(fold):
            if run.kind == "trial" and run.params and study.header["threshold"] not in run.params:
                series.setdefault(run.round, {}).setdefault(run.series, []).append(run)
        chosen = study.results[fold].params if fold in study.results else {}

        def rank(runs: list[Run], chosen: dict[str, Any] = chosen) -> tuple[bool, float]:
            earlier = order[: min(map(order.index, runs[0].params))]
            agrees = all(runs[0].settings[path] == chosen.get(path) for path in earlier)
            return agrees, max(run.ended for run in runs)

        for name, candidates in series.items():
            rounds.setdefault(name, {})[fold] = max(candidates.values(), key=rank)
    return {name: rounds[name] for name in study.rounds if name in rounds}


def importances(header: Mapping[str, Any], trials: Trials) -> dict[str, float]:
    """Optuna's importance of each field in percent, as a mean over the folds whose trials can tell."""
    from optuna.importance import FanovaImportanceEvaluator, get_param_importances

    from orchestrator.core.optuna_view import as_optuna_study

    by_fold = []
    for runs in trials.values():
        scores = [run.metrics[header["tags"]["objective"]] for run in runs if run.state == "complete"]
        if len(scores) >= MIN_TRIALS and np.ptp(scores) > 1e-9:
            # The default evaluator looks only at the best tenth of the trials, which is two of twenty.
            evaluator = FanovaImportanceEvaluator(n_trees=24, seed=0)
            by_fold.append(get_param_importances(as_optuna_study(header, runs), evaluator=evaluator))
    paths = dict.fromkeys(path for fold in by_fold for path in fold)
    shares = {path: 100 * float(np.mean([fold.get(path, 0.0) for fold in by_fold])) for path in paths}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _history(axes: Axes, trials: Trials, folds: list[str], objective: str) -> None:
    for fold, runs in trials.items():
        number = folds.index(fold)
        for state, fill in (("complete", "full"), ("pruned", "none")):
            points = [(run.number, run.metrics[objective]) for run in runs if run.state == state]
            if points:
                label = legend_label(fold) if state == "complete" else None
                axes.plot(
                    *zip(*points, strict=True), fillstyle=fill, markersize=4, label=label, **dots(number)
                )
        best = np.fmax.accumulate([r.metrics[objective] if r.state == "complete" else np.nan for r in runs])
        axes.step([run.number for run in runs], best, where="post", linewidth=1, **stroke(number))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel=f"validation {objective} (%)")


def _importance(axes: Axes, shares: dict[str, float], count: int) -> None:
    if not shares:
        axes.set_axis_off()
        text = f"Importance needs a fold with {MIN_TRIALS} complete\ntrials whose scores differ."
        axes.text(0.5, 0.5, text, ha="center", va="center", color="0.35", transform=axes.transAxes)
        return
    axes.barh(range(len(shares)), list(shares.values()), color="0.45", height=0.6)
    axes.set_yticks(range(len(shares)), [literal(path, 24) for path in shares])
    axes.invert_yaxis()
    axes.yaxis.grid(False)
    axes.set(xlabel="importance (%)", xlim=(0, 100))
    axes.set_title(f"from {count} complete trials", fontsize=10)


def search_plot(name: str, title: str, study: StoredStudy) -> Plot | None:
    rounds = {
        name: trials
        for name, trials in searches(study).items()
        if any(run.state == "complete" and len(runs) > 1 for runs in trials.values() for run in runs)
    }
    if not rounds:
        return None
    title = f"{title}: the search"
    data: list[dict[str, Any]] = []
    figure, grid = panels(title, 2 * len(rounds), across=2, height=2.8)
    for history, bars, (round_, trials) in zip(grid[::2], grid[1::2], rounds.items(), strict=True):
        runs, shares = [run for fold in trials.values() for run in fold], importances(study.header, trials)
        _history(history, trials, list(study.facts), study.objective)
        failed = sum(run.state == "failed" for run in runs)
        history.set_title(f"round {literal(round_)}" + (f" ({failed} failed)" if failed else ""), fontsize=10)
        _importance(bars, shares, sum(run.state == "complete" for run in runs))
        for run in runs:
            facts = {"round": round_, "fold": run.fold, "trial": run.number, "state": run.state}
            data.append({**facts, "score": run.metrics.get(study.objective), **run.params})
        data += [{"round": round_, "field": path, "importance": share} for path, share in shares.items()]
    legend_below(figure)
    caption = (
        "A marker is a trial, hollow if it was pruned, and a line is its fold's best so far. Importances "
        "are Optuna's fANOVA, as a mean over folds; from few trials they are only a hint."
    )
    return Plot(name, title, caption, figure, data)
