"""t-SNE of the small samples of features that final runs store."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from orchestrator.reports.figures.plot import Plot, dots, legend_below, legend_label, literal, panels, whole
from orchestrator.reports.snapshot import StoredStudy, started_folds

MIN_SAMPLES = 4


def _embed(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    # A collapsed model gives one point, and t-SNE's start divides by the spread.
    if not np.isfinite(features).all() or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    start = "pca" if features.shape[1] > 1 else "random"
    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), init=start, max_iter=500, random_state=0)
    return tsne.fit_transform(features)


def _scatter(axes: Axes, points: np.ndarray, groups: np.ndarray, names: list[str]) -> None:
    for number, group in enumerate(np.unique(groups)):
        label = legend_label(names[group], 30)
        axes.plot(*points[groups == group].T, markersize=4.5, alpha=0.85, label=label, **dots(number))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.7")


def real_plot(name: str, title: str, study: StoredStudy) -> Plot | None:
    """DSEN's Figure 6."""
    if not study.tested:
        return None
    fold, (run, *_) = next(iter(study.tested.items()))
    sample = run.exhibit("real")
    if len(sample.get("labels", ())) < MIN_SAMPLES:
        return None
    title, points = f"{title}: t-SNE of real features", _embed(sample["features"])
    figure, (axes,) = panels(title, 1, height=5)
    _scatter(axes, points, sample["labels"], run.names)
    axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2")
    longest = max(len(run.names[label]) for label in sample["labels"])
    legend_below(figure, across=5 if longest < 10 else 2)
    data = [
        {"class": run.names[label], "x": x, "y": y}
        for label, (x, y) in zip(sample["labels"], points.tolist(), strict=True)
    ]
    caption = (
        f"Test samples of {len(set(sample['labels']))} unseen classes, drawn at random, in fold {fold} with "
        f"seed 0. Features: {study.tags['data.features']}."
    )
    return Plot(name, title, caption, figure, data)


def generated_plot(name: str, title: str, studies: Mapping[str, StoredStudy]) -> Plot | None:
    """COCOA's Figure 2: a row for each generator and a column for each class."""
    folds = [f for f in started_folds([*studies.values()]) if all(f in s.tested for s in studies.values())]
    samples = [study.tested[folds[0]][0].exhibit("generated") for study in studies.values() if folds]
    if not samples or not all(samples):
        return None
    fold, classes = folds[0], np.unique(samples[0]["labels"])
    title, data = f"{title}: generated features by domain", []
    figure, grid = panels(title, len(studies) * len(classes), across=len(classes), height=2.9)
    for row, ((label, study), sample) in enumerate(zip(studies.items(), samples, strict=True)):
        names, sources = study.tested[fold][0].names, study.facts[fold]["sources"] or ["the only domain"]
        for column, number in enumerate(np.unique(sample["labels"])[: len(classes)]):
            axes, members = grid[row * len(classes) + column], sample["labels"] == number
            points, domains = _embed(sample["features"][members]), sample["domains"][members]
            _scatter(axes, points, domains, sources)
            axes.set_title(whole(f"class {names[number]}"), fontsize=10)
            axes.set_ylabel("" if column else literal(label))
            data += [
                {"model": label, "class": names[number], "domain": sources[domain], "x": x, "y": y}
                for domain, (x, y) in zip(domains, points.tolist(), strict=True)
            ]
    legend_below(figure)
    used = " and ".join(study.label for study in studies.values())
    caption = (
        f"Each panel is a t-SNE of one unseen class's generated features, marked by the source domain asked "
        f"for; a generator without domain context ignores it. Fold {fold}, seed 0, of {used}."
    )
    return Plot(name, title, caption, figure, data)
