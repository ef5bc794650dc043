"""What `sweep --vary` stores gets tables and curves of its own."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from orchestrator import sweep
from orchestrator.reports.build import write_report
from orchestrator.reports.figures.variation import suits_log_axis, variation_plot
from orchestrator.reports.studies import choose_studies
from orchestrator.reports.variations import variations_of
from tests.reports.conftest import untracked
from tests.reports.stored import read_csv, vary


def test_a_variation_has_its_own_table_and_curve_and_stays_out_of_the_others(store, finished, tmp_path):
    for value, source in {20: "s2v_toy", 0.05: "dsen_toy", 5: "s2v_toy", 0.5: "s2v_toy"}.items():
        vary(store, {"linear.λ1": value}, source=source)
    files = write_report(store, tmp_path / "out", studies=["s2v_toy", "dsen_toy"])
    name, result = "s2v_toy-vary-linear-lambda1", finished.results["dsen"]
    assert {file.stem for file in files if "vary" in file.name} == {name}
    assert {row["row"] for row in read_csv(tmp_path / "out/tables/scores.csv")} == {"s2v", "dsen"}

    table = [row for row in read_csv(tmp_path / f"out/tables/{name}.csv") if row["column"] == "H"]
    assert [row["row"] for row in table[::2]] == ["0.05", "0.5", "5", "20"]
    assert {row["bold"] for row in table} == {"0"}
    expected = pytest.approx([fmean(fold.val["H"] for fold in result.folds.values()), result.test["H"]])
    assert [float(row["mean"]) for row in table[:2]] == expected
    point = read_csv(tmp_path / f"out/figures/{name}.csv")[0]
    assert [float(point["validation"]), float(point["test"])] == expected
    assert float(point["half_interval_95"]) == pytest.approx(result.interval["H"])
    assert "other settings are the study's winners" in (tmp_path / f"out/tables/{name}.tex").read_text()

    for_paper = write_report(store, tmp_path / "paper", paper="dsen", tables_only=True)
    assert not [file for file in for_paper if "vary" in file.read_text().replace(str(tmp_path), "")]
    alone = write_report(store, tmp_path / "alone", studies=["s2v_toy_vary"], tables_only=True)
    assert {file.stem for file in alone} == {"report", name, "sources"}


def test_a_real_variation_is_drawn(toy_data, tmp_path, run_main):
    flags = ["--study", "eszsl", "--data", toy_data, "--frozen", "--local", "--trials", 2, "--json"]
    with untracked():
        status, out, err = run_main(
            sweep, *flags, "--workspace", tmp_path / "runs", "--vary", "eszsl.λ=10,0.1"
        )
    assert status == 0, err
    ended = json.loads(out)
    (file,) = (
        Path(each) for each in ended["report"] if each.endswith("figures/eszsl_toy-vary-eszsl-lambda.csv")
    )
    points = [[float(row[key]) for key in ("eszsl.λ", "validation", "test")] for row in read_csv(file)]
    assert points == sorted(
        [each["fixed"]["eszsl.λ"], each["folds"]["standard"]["val"]["H"], each["test"]["H"]]
        for each in ended["variations"].values()
    )


def test_other_winners_and_other_fields_make_other_tables(store):
    vary(store, {"linear.lr": 0.1})
    vary(store, {"linear.lr": 0.2}, held="other winners")
    vary(store, {"linear.lr": 0.1, "linear.steps": 5})
    found = variations_of(choose_studies(store))
    assert len({each.name for each in found}) == len({each.title for each in found}) == 3


def test_a_grid_has_a_line_for_each_of_the_other_values(store):
    for rate in (0.001, 0.01, 0.1):
        for steps in (5, 10):
            vary(store, {"linear.lr": rate, "linear.steps": steps})
    (axes,) = variation_plot(*variations_of(choose_studies(store))).figure.axes
    assert (axes.get_xscale(), axes.get_xlabel()) == ("log", "linear.lr")
    assert set(axes.get_legend_handles_labels()[1]) == {
        f"{kind}, linear.steps={steps}" for kind in ("validation", "test") for steps in (5, 10)
    }


def test_categories_are_points(store):
    for name in ("vit_$b$", "resnet50"):
        vary(store, {"backbone.name": name})
    plot = variation_plot(*variations_of(choose_studies(store)))
    (axes,) = plot.figure.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["resnet50", r"vit_\$b\$"]
    assert {line.get_linestyle() for line in axes.lines} == {"None"}
    assert plot.render("png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("values", "is_log"),
    [([0.05, 0.5, 5, 20], True), ([0, 0.1, 10], False), ([1, 2, 3], False), ([10, 40, 70, 100], False)],
)
def test_the_axis_follows_the_values(values, is_log):
    assert suits_log_axis(values) == is_log
