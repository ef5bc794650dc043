"""Figures of what the threshold does, from the test confidences of final runs."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from orchestrator.core.metrics import harmonic_mean
from orchestrator.core.tested import Floats, Tested
from orchestrator.reports.figures.plot import Plot, dots, legend_below, legend_label, literal, panels, stroke
from orchestrator.reports.sheets import show_value
from orchestrator.reports.snapshot import StoredStudy, started_folds

POINTS = 101


def _mean_curves(seeds: Sequence[Tested]) -> tuple[Floats, Floats, Floats, Floats]:
    """Thresholds from below every confidence to the highest, with the seeds' mean U, S and H at each."""
    confidences = np.concatenate([seed.predictions.confidence for seed in seeds])
    # Quantiles follow the samples, where even steps would miss a gate that acts close to 1.
    dense = np.quantile(confidences, np.linspace(0, 1, POINTS))
    even = np.linspace(np.nextafter(dense[0], -np.inf), dense[-1], POINTS)
    thresholds = np.unique(np.concatenate([dense, even, [seeds[0].threshold]]))
    u, s = np.array([seed.accuracies(thresholds) for seed in seeds]).transpose(1, 0, 2)
    return thresholds, u.mean(0), s.mean(0), np.vectorize(harmonic_mean, otypes=[float])(u, s).mean(0)


def threshold_plot(name: str, title: str, study: StoredStudy) -> Plot | None:
    """DSEN's Figure 5."""
    if not study.header["threshold"] or not study.generalized:
        return None
    symbol = study.header["threshold"].split(".")[1]
    title, data = f"{title}: U, S and H against {symbol}", []
    figure, grid = panels(title, len(study.generalized))
    for axes, (fold, seeds) in zip(grid, study.generalized.items(), strict=True):
        thresholds, *curves = _mean_curves(seeds)
        for number, (metric, values) in enumerate(zip("USH", curves, strict=True)):
            axes.plot(thresholds, values, label=metric, **stroke(number))
        axes.axvline(seeds[0].threshold, color="0.3", linewidth=1, label=f"{symbol} chosen on validation")
        oracles = np.array([seed.oracle for seed in seeds]).T
        axes.plot(*oracles, "k*", fillstyle="none", markersize=9, label="oracle (picked on test)")
        axes.set(xlabel=literal(symbol), ylabel="test accuracy (%)", ylim=(0, 100))
        chosen = f"{symbol} = {show_value(seeds[0].threshold)}"
        axes.set_title(f"{literal(fold)}: {literal(chosen)} (n = {len(seeds)})", fontsize=10)
        data += [
            {
                "fold": fold,
                "threshold": at,
                "U": u,
                "S": s,
                "H": h,
                "validated": int(at == seeds[0].threshold),
            }
            for at, u, s, h in np.array([thresholds, *curves]).T.tolist()
        ]
    legend_below(figure)
    in_use = [f"{show_value(seeds[0].threshold)} ({fold})" for fold, seeds in study.generalized.items()]
    caption = (
        f"The results use {symbol} = {', '.join(in_use)}. Curves are means over n seeds. "
        "A star is one seed's oracle: its best threshold on the test data."
    )
    return Plot(name, title, caption, figure, data)


def seen_unseen_plot(name: str, title: str, studies: Mapping[str, StoredStudy]) -> Plot | None:
    folds = [
        f for f in started_folds([*studies.values()]) if any(f in s.generalized for s in studies.values())
    ]
    if not folds:
        return None
    title, data = f"{title}: the seen-unseen curve", []
    figure, grid = panels(title, len(folds), height=3.4 + 0.2 * len(studies))
    for axes, fold in zip(grid, folds, strict=True):
        for number, (label, study) in enumerate(studies.items()):
            if not (seeds := study.generalized.get(fold)):
                continue
            thresholds, u, s, _ = _mean_curves(seeds)
            area = statistics.fmean(seed.area for seed in seeds)
            axes.plot(
                u, s, label=f"{legend_label(label, 22)}: area {area:.1f} (n = {len(seeds)})", **stroke(number)
            )
            chosen = thresholds == seeds[0].threshold
            axes.plot(u[chosen], s[chosen], clip_on=False, **dots(number))
            data += [
                {"study": label, "fold": fold, "threshold": at, "U": x, "S": y, "area": area}
                for at, x, y in np.array([thresholds, u, s]).T.tolist()
            ]
        axes.set(
            xlabel="U: unseen accuracy (%)", ylabel="S: seen accuracy (%)", xlim=(0, None), ylim=(0, None)
        )
        axes.set_title(literal(fold), fontsize=10)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False, fontsize=9)
    caption = (
        "Test accuracy as the threshold moves, averaged over n seeds. The marker is the threshold in use. "
        "The area is in percent of the whole square, and needs no threshold."
    )
    return Plot(name, title, caption, figure, data)


def confidence_plot(name: str, title: str, studies: Mapping[str, StoredStudy]) -> Plot | None:
    """DSEN's Figure 4, for models whose confidence is their classifier's highest probability."""
    folds = [f for f in started_folds([*studies.values()]) if all(f in s.tested for s in studies.values())]
    if not folds:
        return None
    title, data = f"{title}: maximum scores of unseen samples", []
    figure, grid = panels(title, len(folds))
    scores = {
        (fold, label): np.concatenate(
            [run.predictions.confidence[~run.is_seen] for run in study.tested[fold]]
        )
        for fold in folds
        for label, study in studies.items()
    }
    # Among many classes every probability can be small, and would fall into the first bin.
    highest = max(values.max() for values in scores.values())
    top = next((limit for limit in (0.05, 0.1, 0.2, 0.3, 0.5) if highest <= limit), 1.0)
    edges, width = np.linspace(0, top, 11), 0.084 * top / len(studies)
    for axes, fold in zip(grid, folds, strict=True):
        for number, label in enumerate(studies):
            shares = 100 * np.histogram(scores[fold, label], edges)[0] / len(scores[fold, label])
            look = {"color": dots(number)["color"], "hatch": "//" * number, "edgecolor": "white"}
            left = edges[:-1] + 0.008 * top + number * width
            axes.bar(left, shares, width, align="edge", label=legend_label(label), **look)
            data += [
                {"model": label, "fold": fold, "from": round(low, 3), "to": round(high, 3), "percent": share}
                for low, high, share in np.array([edges[:-1], edges[1:], shares]).T.tolist()
            ]
        axes.set(xlabel="highest classifier probability", ylabel="unseen test samples (%)", xlim=(0, top))
        axes.set_title(literal(fold), fontsize=10)
    legend_below(figure)
    used = " and ".join(f"{study.label} ({study.tags['data.features']})" for study in studies.values())
    caption = (
        f"Pooled over the seeds of {used}. The lower the score, the easier a sample is told to be unseen."
    )
    return Plot(name, title, caption, figure, data)
