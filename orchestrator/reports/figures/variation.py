"""Validation and test scores against the value of a varied field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orchestrator.reports.figures.plot import Plot, dots, legend_below, literal, panels, whole
from orchestrator.reports.labels import show_setting
from orchestrator.reports.variations import Variation, is_number

MAX_TICKS = 10
LOG_RATIO = 10  # of the largest value to the smallest, from which a log axis may suit


def suits_log_axis(values: Sequence[float]) -> bool:
    """Whether the values span a decade, and their ratios are more even than their steps."""
    if min(values) <= 0 or max(values) < LOG_RATIO * min(values):
        return False
    steps, log_steps = np.diff(sorted(values)), np.diff(np.log(sorted(values)))
    return bool(log_steps.max() / log_steps.sum() <= steps.max() / steps.sum())


def _lay_out_axis(axes: Axes, values: Sequence[Any]) -> list[float]:
    """Returns the place of each value."""
    if not all(map(is_number, values)):
        axes.set_xticks(range(len(values)), [whole(show_setting(value), 18) for value in values], fontsize=9)
        axes.set_xlim(-0.5, len(values) - 0.5)
        return list(range(len(values)))
    if suits_log_axis(values):
        axes.set_xscale("log")
        if len(values) <= MAX_TICKS:
            axes.set_xticks(values, [show_setting(value) for value in values])
            axes.minorticks_off()
    return list(values)


def variation_plot(variation: Variation) -> Plot | None:
    """The first field is on the axis, and each combination of the others has a colour."""
    (first, *others), objective = variation.fields, variation.objective
    series: dict[str, list[dict[str, Any]]] = {}
    for study in variation.studies:
        if test := study.estimate(variation.folds, objective):
            label = ", ".join(f"{path}={show_setting(study.varied[path])}" for path in others)
            scores = {"validation": variation.validation(study), "test": test.mean}
            spread = {"half_interval_95": test.half_width(), "n": len(test.scores)}
            series.setdefault(label, []).append({**study.varied, "metric": objective, **scores, **spread})
    if not series:
        return None
    figure, (axes,) = panels(variation.title, 1, height=3.2 + 0.2 * len(series))
    values: list[Any] = []
    for study in variation.studies:
        if study.varied[first] not in values:
            values.append(study.varied[first])
    places, is_curve = _lay_out_axis(axes, values), all(map(is_number, values))
    for number, (label, points) in enumerate(series.items()):
        # Points of one category stand apart, so that no bar hides another.
        aside = 0.0 if is_curve else 0.4 * ((number + 0.5) / len(series) - 0.5)
        x = [places[values.index(point[first])] + aside for point in points]
        validation, test_means, half_widths = (
            np.array([point[key] for point in points], dtype=float)
            for key in ("validation", "test", "half_interval_95")
        )
        ending = f", {whole(label, 40)}" if label else ""
        solid, dashed = dots(number), dots(number)
        if is_curve:
            solid["linestyle"], dashed["linestyle"] = "-", "--"
        axes.plot(x, validation, fillstyle="none", label=f"validation{ending}", **dashed)
        axes.errorbar(x, test_means, half_widths, capsize=3, label=f"test{ending}", **solid)
    axes.set(xlabel=literal(first, 64), ylabel=f"{objective} (%)")
    legend_below(figure, across=2)
    caption = f"{variation.what_is_held} Bars are the test scores' 95% intervals."
    if len(variation.folds) > 1:
        caption += f" Scores are means over {len(variation.folds)} folds."
    data = [point for points in series.values() for point in points]
    return Plot(variation.name, variation.title, caption, figure, data)
