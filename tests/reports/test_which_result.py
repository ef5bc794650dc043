"""Which of a study's results a report shows, and under what name."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator import Sweep
from orchestrator.core.budget import Budget, Trials
from orchestrator.core.index import load_papers
from orchestrator.core.records import StudyFolder
from orchestrator.core.result import stored_result
from orchestrator.core.space import log_uniform
from orchestrator.core.standing import standing_results
from orchestrator.core.store import Store
from orchestrator.core.study import Round
from orchestrator.housekeeping.inventory import take_inventory
from orchestrator.reports.build import write_report
from orchestrator.reports.paper_tables import PaperTable
from orchestrator.reports.reproduced import record_reproduced
from orchestrator.reports.snapshot import by_dataset
from orchestrator.reports.studies import choose_studies
from orchestrator.reports.study_tables import study_sheets
from tests.reports.conftest import untracked
from tests.reports.stored import FOLDS, edit_json, read_csv, study
from tests.toys import Linear, toy_study, write_features

S2V = study("s2v")


@pytest.fixture
def empty(tmp_path):
    return Store(tmp_path / "runs")


@pytest.fixture
def sweep(empty, toy_data):
    def run(what=S2V, **options):
        with untracked():
            return Sweep(what, **{"data": toy_data, "workspace": str(empty), "local": True, **options}).run()

    return run


def rows(store, data="toy"):
    """Each row's title and test H, in order."""
    sheet = study_sheets(by_dataset(choose_studies(store))[data])[0]
    column = [each.title for each in sheet.columns].index("H")
    return [
        (title, cells[column].ours and pytest.approx(cells[column].ours.mean)) for title, cells in sheet.rows
    ]


def paper_row(store):
    """The ZSL score of S2V on each data set that is not the paper's."""
    sheet = PaperTable("dsen", load_papers()["dsen"], "5", choose_studies(store)).sheets()[0]
    cells = zip(sheet.columns, dict(sheet.rows)["S2V"], strict=True)
    return {column.group: pytest.approx(cell.ours.mean) for column, cell in cells if cell.ours}


def forget_new_fields(store):
    """Leave only the fields that release 0.1.0 wrote."""
    for file in Path(store.address).glob("studies/*/*/**/*.json"):
        record = json.loads(file.read_text())
        new = ["budget", "other_budgets", "shrunk", "fine_tuned", "objective_overridden", "location"]
        new += {"study.json": ["fixed"]}.get(file.name, ["started"] if file.parent.name == "folds" else [])
        file.write_text(json.dumps({key: value for key, value in record.items() if key not in new}))


def as_earlier_code(store, result):
    """Make a version look as if other code had written it."""
    folder = Path(store.address, "studies", result.study)
    moved = (folder / result.version).rename(folder / "0123456789")
    edit_json(
        moved / "study.json", lambda h: h["definition"].update({"code of linear": "tests.toys.Linear old"})
    )


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("other", "options", "label"),
    [
        (S2V, {"set": {"offset.gamma": 5}, "trials": 4}, "offset.γ=5"),
        (S2V, {"set": {"linear.steps": 1, "linear.lr": 0.001}}, "linear.steps=1, linear.lr=0.001"),
        (S2V, {"objective": "ZSL", "trials": 4}, "chosen by ZSL"),
        (replace(S2V, seed=7), {"trials": 2}, "search seed 7"),
        (study("s2v", steps=2), {"seeds": 1}, "linear.steps=2"),
        (study("s2v", chained=True), {"trials": 2}, "with jitter"),
        (
            replace(S2V, rounds=[Round("linear", {"linear.lr": log_uniform(0.1, 0.2)}, prune=False)]),
            {"trials": 2},
            "linear.lr in log:0.1:0.2",
        ),
    ],
)
def test_a_variant_gets_a_labelled_row_and_the_study_keeps_its_own(
    sweep, empty, other, options, label, released
):
    own, variant = sweep(), sweep(other, **options)
    if released:
        forget_new_fields(empty)
    assert rows(empty) == [("s2v", own.test["H"]), (f"s2v ({label})", variant.test["H"])]
    assert paper_row(empty) == {"toy": own.test["ZSL"]}
    assert [", ".join(each.differs) for each in take_inventory(empty).studies] == ["", label]


def test_ablations_alone_are_all_labelled_and_setting_a_default_is_none(sweep, empty):
    for value in (1, 2):
        sweep(set={"offset.gamma": value})
    assert {title for title, _ in rows(empty)} == {"s2v (offset.γ=1)", "s2v (offset.γ=2)"}
    own = sweep(trials=0)
    assert sweep(trials=0, set={"linear.steps": 10}).version == own.version
    assert rows(empty)[0] == ("s2v", own.test["H"])


def test_folders_of_one_name_have_tables_of_their_own(sweep, empty, tmp_path):
    birds = sweep(data=write_features(tmp_path / "birds/data"))
    cars = sweep(data=write_features(tmp_path / "cars/data", noise=5.0))
    assert rows(empty, "birds/data") == [("s2v", birds.test["H"])]
    assert rows(empty, "cars/data") == [("s2v", cars.test["H"])]
    assert paper_row(empty) == {"birds/data": birds.test["ZSL"], "cars/data": cars.test["ZSL"]}
    assert len({each.full_title for each in choose_studies(empty)}) == 2  # which names their figures' files

    sweep(data=shutil.copytree(tmp_path / "cars/data", tmp_path / "trucks/data"))
    assert set(paper_row(empty)) == {"birds/data", "trucks/data"}
    forget_new_fields(empty)
    by_contents = {f"data with contents {r.data['fingerprint'][:6]}": r.test["ZSL"] for r in (birds, cars)}
    assert paper_row(empty) == by_contents


def test_data_that_was_edited_in_place_is_told_apart_by_its_contents(sweep, empty, tmp_path):
    results = [sweep(data=write_features(tmp_path / "mine", noise=noise)) for noise in (2.0, 5.0)]
    assert paper_row(empty) == {
        f"mine with contents {r.data['fingerprint'][:6]}": r.test["ZSL"] for r in results
    }


def test_a_data_sets_images_and_its_own_features_share_a_table(sweep, empty):
    def as_if_on_images(header):
        header["tags"]["data.fingerprint"] = "of the images"
        header["definition"]["code of backbone"] = "models.backbones.Backbone 1"

    own, other = sweep(), sweep(study("s2v", steps=2), trials=0)
    edit_json(Path(empty.address, "studies", other.study, other.version, "study.json"), as_if_on_images)
    label = "s2v (linear.steps=2, features from images)"
    assert rows(empty) == [("s2v", own.test["H"]), (label, other.test["H"])]


@pytest.mark.parametrize("smaller", [{"trials": 0}, {"seeds": 1}])
def test_a_smaller_budget_is_answered_but_displaces_nothing(sweep, empty, smaller):
    large, small = sweep(trials=6), sweep(**{"trials": 6, **smaller})
    assert small.test != large.test
    assert "keep the result of a larger budget: 6 trials, 2 seeds" in small.notes[-1]
    assert rows(empty) == [("s2v", large.test["H"])]
    assert stored_result(StudyFolder(empty, large.study, large.version)) == large
    (listed,) = take_inventory(empty).studies
    assert (listed.test, listed.trials, listed.seeds) == (pytest.approx(large.test["H"]), 6, 2)


def test_fewer_folds_displace_nothing_and_unequal_folds_are_stated(finished, store):
    before = finished.results["s2v"]
    assert list(finished.sweep(S2V, store, folds=FOLDS[:1]).folds) == FOLDS[:1]
    assert stored_result(StudyFolder(store, before.study, before.version)).test == before.test
    finished.sweep(S2V, store, folds=FOLDS[:1], trials=5)
    assert "Trials per fold: 3 to 5. Seeds: 2." in study_sheets(choose_studies(store, ["s2v_toy"]))[0].caption


def test_budgets_that_do_not_cover_each_other_both_stand_until_one_covers_them(sweep, empty):
    searched, repeated = sweep(trials=6, seeds=1), sweep(trials=0, seeds=3)
    assert rows(empty) == [
        ("s2v", searched.test["H"]),
        ("s2v (1 trial, 3 seeds)", repeated.test["H"]),
    ]
    both = sweep(trials=6, seeds=3)
    assert rows(empty) == [("s2v", both.test["H"])]


def test_every_round_and_seeds_that_share_a_backbone_count_in_a_budget():
    def budget(heads, finetune, shared=()):
        rounds = {"heads": Trials(complete=heads), "finetune": Trials(pruned=finetune)}
        return Budget(rounds=rounds, seeds=3, shared_by_seeds=shared)

    assert budget(20, 4).covers(budget(20, 1))
    assert not budget(200, 1).covers(budget(20, 4))
    assert budget(20, 4).covers(budget(20, 4, ["finetune"]))
    assert not budget(20, 4, ["finetune"]).covers(budget(20, 4))


def test_a_result_that_the_first_release_displaced_is_found_in_its_runs(sweep, empty):
    large, small = sweep(trials=6), sweep(trials=0, seeds=1)
    folder = StudyFolder(empty, large.study, large.version)
    folder.save_fold_results("standard", [small.folds["standard"]])
    forget_new_fields(empty)
    assert standing_results(folder, "standard") == [large.folds["standard"]]
    sweep(trials=0, seeds=1)
    assert folder.fold_result("standard") == large.folds["standard"]


def test_earlier_code_keeps_its_row_until_the_new_code_has_had_its_budget(sweep, empty):
    old = sweep(trials=6)
    as_earlier_code(empty, old)
    quick = sweep(trials=0)
    assert rows(empty) == [
        ("s2v", quick.test["H"]),
        ("s2v (earlier code)", old.test["H"]),
    ]
    sweep(trials=6)
    assert [(each.title, each.folder.version) for each in choose_studies(empty)] == [("s2v_toy", old.version)]


def test_tables_state_the_trials_and_the_failures(sweep, empty, tmp_path):
    faulty = toy_study(Linear(fault="exception", fault_above=0.01), trials=8)
    result = sweep(replace(faulty, method=replace(faulty.method, name="s2v")))
    failed = result.trials["failed"]
    assert failed > 0
    record_reproduced(empty, "dsen", ["5"])
    write_report(empty, tmp_path / "out", tables_only=True)
    for table in ("scores", "dsen-table-5"):
        for suffix in ("md", "tex"):
            assert f"Trials: 8 ({failed} failed)." in (tmp_path / f"out/tables/{table}.{suffix}").read_text()
        line = next(row for row in read_csv(tmp_path / f"out/tables/{table}.csv") if row["mean"])
        assert [line[f"{kind}_trials"] for kind in ("training", "failed", "threshold")] == [
            "8",
            str(failed),
            "8",
        ]


@pytest.mark.parametrize(("steps", "shrunk"), [(10, False), (2, True)])
def test_a_preset_is_said_to_shrink_a_study_only_if_it_did(sweep, empty, tmp_path, steps, shrunk):
    (file := tmp_path / "s2v.py").write_text(
        "from tests.reports.stored import study as toy\n"
        f"def study(situation): return toy('s2v', steps={steps} if situation.quick else 10)\n"
    )
    quick = sweep(file, preset="quick")
    assert any("shrank" in note for note in quick.notes) == shrunk
    assert any("shrank" in note for note in study_sheets(choose_studies(empty))[0].caption) == shrunk
    full = sweep(file)
    second_row = [("s2v (quick preset)", quick.test["H"])] if shrunk else []
    assert rows(empty) == [("s2v", full.test["H"]), *second_row]
