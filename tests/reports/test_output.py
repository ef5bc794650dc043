import base64
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from pyarrow import fs

from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.core.uncertainty import Estimate
from orchestrator.reports.build import write_fold_report, write_report
from orchestrator.reports.formats import html, latex, markdown, spreadsheet
from orchestrator.reports.sheets import Cell, Column, Sheet, show_value
from orchestrator.reports.studies import choose_studies
from tests.reports.stored import HOSTILE_CLASSES, HOSTILE_STUDY, read_csv

NAMES = [
    *HOSTILE_CLASSES,
    HOSTILE_STUDY,
    "[1]",
    "*",
    "- a",
    "1. a",
    "_a_",
    "`a`",
    "&amp;",
    "http://a.b",
    "a\\",
]
ALPHABETS = "".join(map(chr, [*range(33, 127), *range(0xA1, 0x180), *range(0x391, 0x3CA)]))


def sheet_of(names):
    full = Cell(Estimate([1.0, 1.0], 1.0), quoted=2.0, comparable=True)
    return Sheet(
        "s", names[-1], "Name", [Column(names[0], names[1])], [(n, [full]) for n in names], names, names
    )


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def report(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    studies = [each.folder for each in choose_studies(finished.store, [f"{HOSTILE_STUDY}_toy"])]
    before = finished.store.files("")
    files = write_report(finished.store, out, studies=studies)
    assert finished.store.files("") == before
    assert sorted(files) == sorted(path for path in out.rglob("[!.]*") if path.is_file())
    return out


def test_every_table_and_figure_comes_in_every_format(report):
    figures = {path.stem for path in report.glob("figures/*")}
    assert {name.split("-")[-1] for name in figures} == {
        "threshold",
        "classes",
        "features",
        "search",
        "unseen",
    }
    for folder, suffixes in {"figures": {".png", ".pdf", ".csv"}, "tables": {".md", ".tex", ".csv"}}.items():
        for path in (report / folder).iterdir():
            assert {each.suffix for each in path.parent.glob(f"{path.stem}.*")} == suffixes


def test_the_page_is_self_contained_and_names_stay_text(report):
    page = Page((report / "report.html").read_text())
    assert page.tags.isdisjoint({"script", "b", "link"})
    assert all(link.startswith(("#", "data:image/png", "data:text/csv")) for link in page.links)
    assert f"{HOSTILE_STUDY}_toy" in page.texts
    assert set(NAMES) <= set(Page(html.document("t", [], [sheet_of(NAMES)], [])).texts)


def test_the_page_explains_itself(report, finished):
    page = Page((report / "report.html").read_text())
    first_table = page.texts.index("Method")
    second_table = page.texts.index("Chosen settings", first_table)
    assert {"U, S", "H", "ZSL", "τ, γ"} <= set(page.texts[first_table:second_table])
    threshold = finished.results["hostile"].folds["photo"].params["offset.γ"]
    assert f"γ = {show_value(threshold)} (photo)" in " ".join(page.texts)
    linked = {base64.b64decode(link.partition(",")[2]) for link in page.links if link.startswith("data:text")}
    assert linked == {file.read_bytes() for file in report.glob("figures/*.csv")}


def test_names_stay_text_in_markdown():
    texts = Page(MarkdownIt().enable("table").render(markdown.table(sheet_of(NAMES)))).texts
    assert [texts.count(name) >= 2 for name in NAMES] == [True] * len(NAMES)  # as a row and as a note


def test_no_name_is_a_formula_in_a_spreadsheet(report):
    cells = {cell for file in report.rglob("*.csv") for row in read_csv(file) for cell in row.values()}
    assert {"'=1+1", '\'@"q", & r', f"'{HOSTILE_STUDY}_toy", "_λΩ Ż ő 猫"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]
    line = spreadsheet.table(sheet_of(["\t-1", "g"])).splitlines()[1]
    assert line.startswith('"\'-1","g","\'-1",1.0,2,1.9599')


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_whatever_the_names(report, tmp_path):
    sheet = sheet_of([*NAMES, *(ALPHABETS[start : start + 40] for start in range(0, len(ALPHABETS), 40))])
    source = (
        (report / "report.tex").read_text().replace("\\end{document}", latex.table(sheet) + "\\end{document}")
    )
    (tmp_path / "all.tex").write_text(source, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", f"-output-directory={tmp_path}"]
    done = subprocess.run([*command, tmp_path / "all.tex"], cwd=report, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (tmp_path / "all.log").read_text()
    assert latex.escape("φ_c, λ1 & 猫") == r"$\phi_c$, $\lambda$1 \& {[U+732B]}"
    assert latex.escape("[cub-logits] --x") == "{[}cub-logits] -{}-x"


def test_a_folds_report_works_in_a_thread_and_on_a_remote_store(finished, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    remote = Store("s3://bucket/runs")
    remote._root = fs.SubTreeFileSystem("/", fs.LocalFileSystem()), finished.store.address.lstrip("/")
    folder = choose_studies(remote, ["dsen_toy"])[0].folder
    with ThreadPoolExecutor(1) as pool:
        files = pool.submit(write_fold_report, folder, "photo", tmp_path / "out").result()
    assert {file.stem for file in files if file.suffix == ".png"} == {"threshold", "seen-unseen", "classes"}
    means = {row["column"]: float(row["mean"]) for row in read_csv(tmp_path / "out/tables/scores.csv")}
    assert means["H"] == pytest.approx(finished.results["dsen"].folds["photo"].test["H"])
    with pytest.raises(UserError, match="no result for the fold 'sketch'"):
        write_fold_report(folder, "sketch", tmp_path)


def test_the_command_reports_without_torch_and_says_what_is_missing(store, tmp_path):
    for file in Path(store.address).glob("artifacts/linear-*/*/predictions.parquet"):
        file.write_bytes(b"damaged")
    before = store.files("")
    script = "import sys; sys.modules['torch'] = None; from orchestrator.report import main; main()"
    flags = ["--workspace", store.address, "--out", tmp_path / "out", "--table", "3", "--studies", "s2v_toy"]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "out/report.html") in done.stdout
    text = " ".join(Page((tmp_path / "out/report.html").read_text()).texts)
    assert "DSEN, Table 3" in text
    assert "Table 4" not in text
    assert "missing or damaged" in text
    assert "needs dsen and dsen_fsl" in text
    assert store.files("") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paper": "dsn"}, "Did you mean dsen"),
        ({"paper": "dsen", "tables": ["1"]}, "Unknown table '1'. Choose from: 3, 4, 5"),
        ({"tables": ["1", "4"]}, "different papers"),
        ({"paper": "cocoa"}, "No study makes a row"),
    ],
)
def test_wrong_requests_are_refused_before_anything_is_written(finished, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        write_report(finished.store, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_wrong_places_and_names_are_explained(finished, tmp_path):
    with pytest.raises(UserError, match="is not a workspace"):
        write_report(Store(tmp_path), tmp_path)
    with pytest.raises(UserError, match="Did you mean s2v_toy"):
        choose_studies(finished.store, ["s2v_ty"])
    with pytest.raises(UserError, match=f"Unknown version.*{finished.results['s2v'].version}"):
        choose_studies(finished.store, ["s2v_toy@0"])
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write the report"):
        write_report(finished.store, tmp_path / "file")
