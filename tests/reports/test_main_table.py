"""The tables that go into a paper of one's own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import report
from orchestrator.core.errors import UserError
from orchestrator.core.uncertainty import Estimate
from orchestrator.reports.build import write_report
from orchestrator.reports.formats import latex
from orchestrator.reports.sheets import Cell, Column, Sheet, show_value
from tests.reports.stored import FOLDS, HOSTILE_STUDY, copy_study, copy_to_data, read_csv, vary

TOY = "toy, mean of 2 folds"


@pytest.fixture
def tables(store, tmp_path):
    def write(**options):
        write_report(store, tmp_path / "out", tables_only=True, **options)
        return tmp_path / "out/tables"

    return write


def cells(file):
    return {(row["row"], row["group"], row["column"]): row for row in read_csv(file) if row["mean"]}


def test_a_method_is_one_row_across_data_sets_under_its_label(store, finished, run_main, tmp_path):
    copy_to_data(store, "s2v_toy", "sun")
    flags = ["--studies", "s2v,dsen_toy", "--columns", "h,U", "--label", "s2v_sun=Ours (λ=1)", "sun=SUN"]
    assert run_main(report, "--workspace", store.address, "--out", tmp_path, "--tables-only", *flags)[0] == 0
    found, sun = cells(tmp_path / "tables/scores.csv"), "SUN, mean of 2 folds"
    places = [("Ours (λ=1)", sun), ("Ours (λ=1)", TOY), ("dsen", TOY)]
    assert list(found) == [(*place, metric) for place in places for metric in "HU"]
    result, ours = finished.results["s2v"], found["Ours (λ=1)", sun, "H"]
    assert [
        float(ours[key]) for key in ("mean", "half_interval_95", "seed_half_interval_95")
    ] == pytest.approx([result.test["H"], result.interval["H"], result.seed_interval["H"]])
    difference = cells(tmp_path / "tables/scores-differences.csv")["dsen", TOY, "H"]
    assert float(difference["mean"]) == pytest.approx(finished.results["dsen"].test["H"] - result.test["H"])
    assert (float(difference["p_value"]) < 0.05) == (
        abs(float(difference["mean"])) > float(difference["half_interval_95"])
    )
    source = (tmp_path / "tables/scores.tex").read_text()
    assert r"\label{tab:scores}" in source
    assert "H is the mean of the folds' H" in source


def test_other_settings_on_another_data_set_are_another_row(store, tables):
    copy_to_data(store, "s2v_toy", "sun", fixed={"linear.steps": 5})
    found = cells(tables(studies=["s2v"]) / "scores.csv")
    assert {key[:2] for key in found} == {("s2v", TOY), ("s2v (linear.steps=5)", "sun, mean of 2 folds")}


def test_a_budget_is_in_the_caption_only_if_every_row_has_it(tables):
    shared = (tables(studies=["s2v", "dsen"]) / "scores.md").read_text()
    assert ("Trials per fold: 3. Seeds: 2." in shared, "| Trials" in shared) == (True, False)
    heading, _, *rows = (tables(studies=["s2v", HOSTILE_STUDY]) / "scores.md").read_text().splitlines()[2:6]
    assert [line.split(" | ")[-1] for line in (heading, *rows)] == ["Trials per fold |", "3 |", "4 |"]


def test_the_oracle_is_there_only_when_asked_for_and_the_area_has_no_interval(tables):
    assert not [file for file in tables().iterdir() if "oracle" in file.read_text()]
    found = cells(tables(columns=["area", "oracle"]) / "scores.csv")
    assert found["s2v", TOY, "S-U area"]["half_interval_95"] == ""
    assert {row["bold"] for key, row in found.items() if key[2] == "H, oracle"} == {"0"}


def test_lost_answers_leave_the_intervals_and_take_the_tests(store, tables):
    for file in Path(store.address).glob("artifacts/linear-*/*/predictions.parquet"):
        file.unlink()
    folder = tables(studies=["s2v", "dsen"])
    assert "±" in (folder / "scores.md").read_text()
    for name in ("scores.md", "scores-differences.md"):
        assert "Bonferroni" not in (folder / name).read_text()


def test_the_chosen_settings_are_those_of_each_fold(finished, tables):
    first = read_csv(tables(studies=["s2v"]) / "settings.csv")[0]
    assert (first["Method"], first["Setting"]) == ("s2v", "linear.lr")
    for fold in FOLDS:
        assert float(first[f"toy: {fold}"]) == finished.results["s2v"].folds[fold].params["linear.lr"]
    assert [show_value(value) for value in (0.012345, 2000.0, 0.999971)] == ["0.0123", "2000", "0.99997"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"s2w": "A"}}, "Did you mean s2v"),
        ({"labels": {"s2v": " "}}, "is empty"),
        ({"labels": {"s2v": "dsen"}}, "would both be called 'dsen'"),
        ({"columns": ["F1"]}, "Unknown column 'F1'"),
    ],
)
def test_a_wrong_label_or_column_is_named(tables, options, message):
    with pytest.raises(UserError, match=message):
        tables(**options)


def test_several_studies_get_few_files_and_no_papers_table(store, tmp_path):
    for name in ("cdl_toy", "sae_toy"):
        copy_study(store, "s2v_toy", name)
    files = write_report(store, tmp_path / "out")
    tables = {"scores", "scores-differences", "toy-scores-by-fold", "toy-scores-by-fold-differences"}
    assert {file.stem for file in files} == {"report", "settings", "sources", "toy-seen-unseen", *tables}
    detailed = write_report(store, tmp_path / "out", studies=["s2v", "dsen"], details=True, tables_only=True)
    assert {"s2v_toy-confusions", "dsen_toy-confusions"} <= {file.stem for file in detailed}


def test_tables_alone_load_nothing_heavy(store, tmp_path):
    vary(store, {"linear.lr": 0.1})
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'matplotlib', 'optuna', 'sklearn', 'ray'])); "
        "from orchestrator.report import main; main()"
    )
    flags = ["--workspace", store.address, "--out", tmp_path / "out", "--tables-only"]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "out/figures").exists()


def five_folds_of_seventeen_methods():
    groups = ["clipart", "infograph", "painting", "quickdraw", "sketch", "mean of 5 folds"]
    columns = [Column(metric, group) for group in groups for metric in ("U", "S", "H", "ZSL")]
    cell = Cell(Estimate([88.8], 30.0), quoted=88.8, comparable=True, bold=True)
    rows = [(f"method {number} ({'a/long_path' * 6})", [cell] * len(columns)) for number in range(17)]
    return Sheet("large", "Large", "Method", columns, rows)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_fits_a_two_column_article(store, tables, tmp_path):
    for data in ("cub", "sun", "awa2"):
        for source in ("s2v_toy", "dsen_toy"):
            copy_to_data(store, source, data)
    vary(store, {"linear.lr": 0.1})
    sources = [file.read_text() for file in tables(labels={"toy": "a/long_path" * 6}).glob("*.tex")]
    for paper in ({"paper": "dsen"}, {"studies": ["s2v_toy", "dsen_toy"], "columns": ["H"]}):
        sources += [file.read_text() for file in tables(**paper).glob("*.tex")]
    large = latex.table(five_folds_of_seventeen_methods())
    assert large.count("method 16 ") > 1  # it is cut into blocks, and not only scaled
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = "".join(f"Text.\n{source}\\clearpage\n" for source in [*sources, large])
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    assert [line for line in done.stdout.splitlines() if "Overfull" in line or "too large" in line] == []
