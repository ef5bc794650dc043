"""How each round's search went, and which of its fields mattered. All scores are validation scores."""

from collections.abc import Sequence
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


def importances(trials: Trials, objective: str) -> dict[str, float]:
    """Each field's percentage of a random forest's impurity decrease. Empty if the trials cannot tell."""
    from sklearn.ensemble import RandomForestRegressor

    runs, scores = [], []
    for fold in trials.values():
        if complete := [run for run in fold if run.state == "complete"]:
            values = np.array([run.metrics[objective] for run in complete])
            runs += complete
            scores += list(values - values.mean())  # folds differ in difficulty
    if len(runs) < MIN_TRIALS or np.ptp(scores) < 1e-9:
        return {}
    paths = list(runs[0].params)
    inputs = np.array([_ranks([run.params[path] for run in runs]) for path in paths]).T
    forest = RandomForestRegressor(48, random_state=0).fit(inputs, scores)
    shares = dict(zip(paths, (100 * forest.feature_importances_).tolist(), strict=True))
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _ranks(values: Sequence[Any]) -> np.ndarray:
    numbers = all(isinstance(value, int | float) for value in values)
    return np.unique(values if numbers else list(map(str, values)), return_inverse=True)[1]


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
        text = (
            f"Importance needs {MIN_TRIALS} complete trials\nwhose scores differ; there are {count} trials."
        )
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
        runs, shares = [run for fold in trials.values() for run in fold], importances(trials, study.objective)
        _history(history, trials, list(study.facts), study.objective)
        failed = sum(run.state == "failed" for run in runs)
        history.set_title(f"round {literal(round_)}" + f" ({failed} failed)" * bool(failed), fontsize=10)
        _importance(bars, shares, sum(run.state == "complete" for run in runs))
        for run in runs:
            facts = {"round": round_, "fold": run.fold, "trial": run.number, "state": run.state}
            data.append({**facts, "score": run.metrics.get(study.objective), **run.params})
        data += [{"round": round_, "field": path, "importance": share} for path, share in shares.items()]
    legend_below(figure)
    caption = (
        "A marker is a trial, hollow if it was pruned, and a line is its fold's best so far. Importance is a "
        "field's share of a random forest's fit to the scores; from few trials it is only a hint."
    )
    return Plot(name, title, caption, figure, data)
