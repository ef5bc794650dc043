from collections import Counter

import numpy as np
import pytest

from orchestrator.core import tested
from orchestrator.core.metrics import Predictions
from orchestrator.reports.confusions import Confusions
from orchestrator.reports.figures.classes import classes_plot
from orchestrator.reports.figures.features import generated_plot
from orchestrator.reports.figures.scores import confidence_plot, threshold_plot
from orchestrator.reports.figures.search import importances, searches
from orchestrator.reports.studies import choose_studies
from tests.reports.stored import FOLDS, HOSTILE_CLASSES, HOSTILE_STUDY


@pytest.fixture
def s2v(finished):
    return choose_studies(finished.store, ["s2v_toy"])[0]


def answers(confidence):
    """Two samples of the seen class 0 and two of the unseen class 1, each right on its own side."""
    predictions = Predictions(np.zeros(4, int), np.ones(4, int), np.array(confidence))
    return tested.Tested(predictions, np.array([0, 0, 1, 1]), 1, ["seen", "unseen"], 0.5, [])


@pytest.mark.parametrize(
    ("confidence", "area"), [([0.9, 0.8, 0.2, 0.1], 100), ([0.9, 0.2, 0.8, 0.1], 75), ([0.5] * 4, 50)]
)
def test_the_area_is_the_chance_that_a_seen_sample_outranks_an_unseen_one(confidence, area):
    assert answers(confidence).area == pytest.approx(area)


def test_the_threshold_curves_pass_through_the_reported_scores(finished, s2v):
    chosen = {row["fold"]: row for row in threshold_plot("t", "t", s2v).data if row["validated"]}
    for fold, result in finished.results["s2v"].folds.items():
        assert [chosen[fold][name] for name in "USH"] == pytest.approx([result.test[name] for name in "USH"])


def test_the_classes_accuracies_average_to_the_reported_score(finished, s2v):
    data = classes_plot("c", "c", Confusions.of(s2v)).data
    right = {
        r["class"]: r["percent_of_class"] for r in data if r["class"] == r["answer"] and r["kind"] == "unseen"
    }
    assert set(right) == set(HOSTILE_CLASSES)
    assert np.mean(list(right.values())) == pytest.approx(finished.results["s2v"].test["U"])


def test_class_names_are_whole():
    long = "Great Crested Flycatcher of the eastern woodlands, in its first winter"
    confusions = Confusions(Counter({(long, "Wren"): 1}), Counter({long: 1}), {"Wren"}, "")
    for axes in classes_plot("c", "c", confusions).figure.get_axes():
        labels = [label.get_text() for label in (*axes.get_xticklabels(), *axes.get_yticklabels())]
        assert long in " ".join(labels).replace("\n", " ")


def test_maximum_scores_count_only_unseen_samples(s2v):
    s2v.tested = {"photo": [answers([0.95, 0.95, 0.12, 0.37])]}
    plot = confidence_plot("m", "m", {"a": s2v})
    assert {row["from"]: row["percent"] for row in plot.data if row["percent"]} == {0.1: 50, 0.35: 50}
    assert plot.render("png").startswith(b"\x89PNG")


def test_generated_features_are_named_by_source_domain(finished, s2v):
    (chained,) = choose_studies(finished.store, [f"{HOSTILE_STUDY}_toy"])
    plot = generated_plot("g", "g", {"S3": chained})
    assert {row["domain"] for row in plot.data} == {FOLDS[1], "sketch"}
    assert {row["class"] for row in plot.data} < set(HOSTILE_CLASSES)
    assert plot.render("png").startswith(b"\x89PNG")
    assert generated_plot("g", "g", {"S2": s2v, "S3": chained}) is None


def test_importance_finds_the_field_that_matters_and_not_the_easier_fold(s2v):
    run, random = searches(s2v)["linear"]["photo"][0], np.random.default_rng(0)

    def trial(ease):
        params = {"a.idle": ease + random.random(), "a.kind": str(random.choice(["good", "bad"]))}
        return run.model_copy(
            update={"params": params, "metrics": {"H": ease + 5 * (params["a.kind"] == "good")}}
        )

    trials = {"easy": [trial(50) for _ in range(15)], "hard": [trial(0) for _ in range(15)]}
    space = {"a.idle in round linear": "0:51", "a.kind in round linear": '["good", "bad"]'}
    header = {**s2v.header, "definition": space, "tags": {"objective": "H"}}
    assert importances(header, trials)["a.kind"] > 80
    assert importances(header, {"easy": trials["easy"][:5]}) == {}


def test_a_collapsed_generator_still_has_a_figure(s2v, monkeypatch):
    sample = {"features": np.ones((8, 4)), "labels": np.ones(8, int), "domains": np.zeros(8, int)}
    monkeypatch.setattr(tested.Tested, "exhibit", lambda *_: sample)
    s2v.tested = {"photo": [answers([0.5] * 4)]}
    assert {(row["x"], row["y"]) for row in generated_plot("g", "g", {"S2": s2v}).data} == {(0, 0)}
