"""Accuracy class by class, with the commonest confusions."""

from matplotlib.axes import Axes

from orchestrator.reports.confusions import Confusions
from orchestrator.reports.figures.plot import COLOURS, Plot, canvas, tidy, whole

MAX_NAMED = 60  # bars in a panel
NAME_WIDTH = 48  # characters in a line
KIND_COLOURS = {"unseen": COLOURS[0], "seen": COLOURS[1]}


def _accuracies(axes: Axes, kind: str, accuracies: dict[str, float]) -> None:
    count, named = len(accuracies), len(accuracies) <= MAX_NAMED
    mean, places = sum(accuracies.values()) / count, range(1, count + 1)
    if named:
        axes.bar(places, list(accuracies.values()), color=KIND_COLOURS[kind])
        labels = [whole(name, NAME_WIDTH) for name in accuracies]
        axes.set_xticks(places, labels, rotation=90 * (max(map(len, labels)) > 2), fontsize=8)
    else:
        edges = [place + 0.5 for place in range(count + 1)]
        axes.stairs(list(accuracies.values()), edges, fill=True, color=KIND_COLOURS[kind])
        axes.set_xlabel("classes by rank (their names are in the figure's CSV)")
    axes.axhline(mean, color="black", linestyle="--", linewidth=1)
    axes.xaxis.grid(False)
    axes.set(ylabel="accuracy (%)", ylim=(0, 100), xlim=(0.3, count + 0.7))
    axes.set_title(f"{count} {kind} classes; the dashed line is their mean, {mean:.1f}", fontsize=10)


def _confusions(axes: Axes, confusions: Confusions) -> None:
    pairs = confusions.commonest()
    labels = [
        "\n→ ".join(whole(f"{name} ({confusions.kind(name)})", 2 * NAME_WIDTH) for name in pair)
        for pair in pairs
    ]
    axes.barh(range(len(pairs)), [confusions.share(*pair) for pair in pairs], color="0.45")
    axes.set_yticks(range(len(pairs)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.yaxis.grid(False)
    axes.set(xlabel="share of the true class's answers (%)", xlim=(0, 100))
    axes.set_title("Commonest confusions: true → answer" if pairs else "No sample was confused", fontsize=10)


def classes_plot(name: str, title: str, confusions: Confusions) -> Plot | None:
    if not confusions.totals:
        return None
    ranked = sorted(confusions.totals, key=lambda each: (-confusions.share(each, each), each))
    by_kind = {
        kind: accuracies
        for kind in KIND_COLOURS
        if (accuracies := {n: confusions.share(n, n) for n in ranked if confusions.kind(n) == kind})
    }
    title = f"{title}: accuracy by class"
    # Upright names need room below the bars.
    heights = [
        2.2 + 0.065 * min(max(map(len, names)), NAME_WIDTH) if len(names) <= MAX_NAMED else 2.2
        for names in by_kind.values()
    ]
    figure = canvas(title, 9, sum(heights) + 4.4)
    # Each part has its own margins, or the confusions' long labels would narrow the bars above.
    grid = figure.add_gridspec(len(heights) + 1, height_ratios=[*heights, 4.0])
    *upper, lower = (figure.add_subfigure(grid[row]) for row in range(grid.nrows))
    for part, (kind, accuracies) in zip(upper, by_kind.items(), strict=True):
        _accuracies(tidy(part.add_subplot()), kind, accuracies)
    _confusions(tidy(lower.add_subplot()), confusions)
    data = [
        {
            "class": truth,
            "kind": confusions.kind(truth),
            "answer": answer,
            "count": confusions.pairs[truth, answer],
            "percent_of_class": confusions.share(truth, answer),
        }
        for truth, answer in sorted({*confusions.pairs, *((each, each) for each in ranked)})
    ]
    return Plot(name, title, confusions.rule, figure, data)
