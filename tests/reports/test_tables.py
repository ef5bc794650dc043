import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.core.index import catalogue, load_papers
from orchestrator.core.lease import Lease
from orchestrator.core.metrics import evaluate, harmonic_mean
from orchestrator.core.papers import MEAN
from orchestrator.reports.paper_tables import PaperTable
from orchestrator.reports.sheets import MISSING, parts
from orchestrator.reports.studies import choose_studies
from orchestrator.reports.study_tables import study_sheets
from tests.reports.stored import FOLDS, HOSTILE_STUDY, edit_json, study

PAPERS = load_papers()


TOY = "toy, mean of 2 folds"


def paper_sheets(store, paper, number, **options):
    sheets = PaperTable(paper, PAPERS[paper], number, choose_studies(store)).sheets(**options)
    return {sheet.name.removeprefix(f"{paper}-table-{number}").strip("-"): sheet for sheet in sheets}


def cell(sheet, row, group, title):
    return dict(sheet.rows)[row][[(c.group, c.title) for c in sheet.columns].index((group, title))]


def test_the_papers_rows_are_known_methods_and_their_figures_add_up():
    for paper in PAPERS.values():
        methods = [method for table in paper.tables.values() for method in table.methods]
        assert {*methods, *paper.extra_methods} <= set(catalogue().METHODS)
    misprints = [
        (row.title, data)
        for row in PAPERS["dsen"].tables["4"].rows
        for (data, metric), h in row.published.items()
        if metric == "H" and abs(harmonic_mean(row.published[data, "U"], row.published[data, "S"]) - h) > 0.15
    ]
    assert misprints == [("S2V", "sun")]
    for table in PAPERS["cocoa"].tables.values():
        for row in table.rows:
            mean = statistics.fmean(row.published[fold, "ZSL"] for fold in table.folds)
            assert row.published[MEAN, "ZSL"] == pytest.approx(mean, abs=0.07)


def test_rows_without_an_offset_show_plain_scores_and_calibrated_ones_stand_apart(finished):
    sheets, result = paper_sheets(finished.store, "dsen", "4"), finished.results["s2v"]
    assert result.test["H"] != result.test["H_plain"]
    assert cell(sheets[""], "S2V", TOY, "H").ours.mean == pytest.approx(result.test["H_plain"])
    calibrated = cell(sheets["calibrated"], "S2V", TOY, "H").ours
    assert (calibrated.mean, len(calibrated.scores), calibrated.half_width()) == pytest.approx(
        (result.test["H"], 2, result.interval["H"])
    )
    assert cell(sheets[""], "DSEN", TOY, "H").ours.mean == pytest.approx(finished.results["dsen"].test["H"])


def test_studies_tested_on_different_data_are_not_paired(store):
    (file,) = Path(store.address).glob("studies/s2v_toy/*/folds/photo.json")
    edit_json(file, lambda facts: facts.update(test_split="split-other"))
    sheets = paper_sheets(store, "dsen", "5")
    assert cell(sheets["differences"], "S2V", TOY, "ZSL").ours is None
    assert any("cannot be compared" in sentence for sentence in sheets[""].caption)
    assert not any(each.bold for _, cells in sheets[""].rows for each in cells)


def test_the_oracle_is_the_best_test_threshold_and_is_labelled(finished):
    (stored,) = choose_studies(finished.store, ["s2v_toy"])
    best = [
        max(evaluate(run.predictions, run.labels, run.n_seen, at)["H"] for at in run.predictions.confidence)
        for fold in FOLDS
        for run in stored.tested[fold]
    ]
    unasked = paper_sheets(finished.store, "dsen", "4")["calibrated"]
    assert [column.title for column in unasked.columns] == ["U", "S", "H"]
    sheet = paper_sheets(finished.store, "dsen", "4", with_oracle=True)["calibrated"]
    assert not any(cells[-1].bold for _, cells in sheet.rows)
    assert cell(sheet, "S2V", TOY, "H, oracle").ours.mean == pytest.approx(statistics.fmean(best))
    assert "best on the test data" in " ".join(sheet.caption)


def test_on_other_data_the_papers_values_are_only_quoted(finished):
    sheet = paper_sheets(finished.store, "dsen", "4")[""]
    assert parts(cell(sheet, "DSEN", "CUB, quoted", "H")) == [("quoted", "[64.5]")]
    assert parts(cell(sheet, "SAE", TOY, "H")) == [("missing", MISSING)]
    assert all(each.gap is None for _, cells in sheet.rows for each in cells)
    assert "Not the paper's data: toy." in sheet.caption
    assert not cell(sheet, "DSEN", "CUB, quoted", "H").bold


@pytest.mark.parametrize(
    ("tags", "layout", "note"),
    [
        ({}, "xlsa17", None),
        ({"data.official_features": "false", "data.features": "resnet101.tv_in1k at 448 px"}, "xlsa17", None),
        ({"data.official_features": "false"}, "xlsa17", "not those of resnet101 at 448 px: s2v_toy"),
        ({"preset": "quick"}, "xlsa17", "quick preset: s2v_toy"),
        ({"preset": "one that changed nothing"}, "xlsa17", None),
        ({"data.notes": "Not the published split: it has 3 classes."}, "xlsa17", "Not the paper's data"),
        ({}, "table", "Not the paper's data"),
    ],
)
def test_a_gap_needs_the_papers_data_and_protocol(finished, store, tags, layout, note):
    def as_cub(header):
        header["tags"] |= {"dataset": "cub", "data.official_features": "true", **tags}
        header["layout"], header["shrunk"] = layout, tags.get("preset") == "quick"

    for file in Path(store.address).glob("studies/*/*/study.json"):
        edit_json(file, as_cub)
    sheet = paper_sheets(store, "dsen", "5")[""]
    gaps = {title: each.gap for title, cells in sheet.rows for each in cells if each.gap is not None}
    assert gaps == ({} if note else {"S2V": pytest.approx(finished.results["s2v"].test["ZSL"] - 52.4)})
    assert (note or "backbone is fine-tuned and ours is not: dsen_toy") in " ".join(
        [*sheet.caption, *sheet.notes]
    )


def test_a_table_of_folds_follows_our_folds(finished):
    table = PAPERS["cocoa"].tables["2"]
    rows = (*table.rows[:-1], replace(table.rows[-1], method="dsen"))
    paper = replace(PAPERS["cocoa"], tables={"2": replace(table, rows=rows)})
    (sheet,) = PaperTable("cocoa", paper, "2", choose_studies(finished.store)).sheets()
    assert sheet.groups == [("toy", 3), ("DomainNet, quoted", 6)]
    result = finished.results["dsen"]
    assert cell(sheet, "S4", "toy", "photo").ours.mean == pytest.approx(result.folds["photo"].test["ZSL"])
    assert cell(sheet, "S4", "toy", "mean").ours.mean == pytest.approx(result.test["ZSL"])
    assert cell(sheet, "S2", "DomainNet, quoted", "mean").quoted == 21.716


def test_a_study_that_lacks_a_fold_has_no_mean(finished):
    by_fold = next(s for s in study_sheets(choose_studies(finished.store)) if s.name.endswith("by-fold"))
    cells = zip(by_fold.columns, dict(by_fold.rows)[HOSTILE_STUDY], strict=True)
    assert [column.full_title for column, each in cells if each.ours] == ["photo: ZSL", "photo: H"]


def test_versions_are_named_lend_no_folds_and_a_running_one_hides_none(finished, store):
    old = finished.results["s2v"]
    new = finished.sweep(study("s2v", steps=5), store, folds=FOLDS[:1], trials=5)
    assert f"s2v_toy@{old.version}" in paper_sheets(store, "dsen", "5")[""].notes[-1]
    both = study_sheets(choose_studies(store, ["s2v_toy"]))[0]
    assert cell(both, "s2v", TOY, "ZSL").ours.mean == pytest.approx(old.test["ZSL"])
    assert cell(both, "s2v (linear.steps=5)", TOY, "ZSL").ours is None  # it lacks a fold
    assert f"s2v_toy@{new.version} (linear.steps=5)" in both.notes[-1]

    (running,) = choose_studies(store, [f"s2v_toy@{new.version}"])
    store.delete_folder(f"{running.folder.path}/results")
    with Lease(running.folder).held():
        assert [each.folder.version for each in choose_studies(store, ["s2v_toy"])] == [old.version]
        (sheet,) = study_sheets(choose_studies(store, [running.label]))
    assert [parts(each) for each in sheet.rows[0][1]] == [[("missing", MISSING)]]
    assert "the sweep is running" in " ".join(sheet.caption)


def test_stages_that_seeds_share_are_named(store):
    (chained,) = choose_studies(store, [HOSTILE_STUDY])
    file = Path(store.address, chained.folder.path, "results/photo.json")
    edit_json(file, lambda result: result["budget"].update(shared_by_seeds=["jitter"]))
    caption = study_sheets(choose_studies(store))[0].caption
    assert f"The seeds share jitter, whose variation ± omits ({HOSTILE_STUDY})." in caption
