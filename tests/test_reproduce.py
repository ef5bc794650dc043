import json
from functools import partial

import pytest
from mlflow import MlflowClient

from orchestrator import Sweep, reproduce
from orchestrator.cluster import compute
from orchestrator.core.index import find_paper
from orchestrator.core.store import Store
from orchestrator.reports.build import write_report
from orchestrator.reproduction.paper import Selection
from tests.toys import write_features

SMALL = {"heads.hidden": 16, "heads.steps": 30}
TINY_STEPS = {
    "dsen": ["heads.steps=20", "finetune.epochs=0.1", "generator.steps=10", "classifier.steps=20"],
    "cocoa": ["encoder.steps=6", "generator.steps=10", "classifier.steps=20"],
}


@pytest.fixture
def command(run_main, workspace):
    return partial(run_main, reproduce, "--workspace", workspace)


def test_a_paper_is_every_row_on_its_own_data_sets():
    studies = Selection(find_paper("dsen")).studies(on_given_data=False)
    assert {"dsen_cub", "dsen_apy", "cmt_sun", "cav_awa2", "dsp_cs_cub", "dsen_fsl_apy"} <= set(studies)
    assert "dsp_cs_sun" not in studies  # Table 3 is on CUB alone
    assert len(Selection(find_paper("cocoa"), ["1"]).studies(on_given_data=False)) == 17
    assert Selection(find_paper("dsen"), rows=["DSEN", "s2v"]).studies(on_given_data=True) == ["s2v", "dsen"]


def check_whole_paper(paper, status, out, err):
    assert status == 0, err
    ended = json.loads(out)
    assert (ended["skipped"], ended["failed"]) == ({}, {})
    rows = Selection(find_paper(paper)).studies(on_given_data=True)
    assert list(ended["studies"]) == [f"{method}_demo" for method in rows]
    files = " ".join(ended["report"])
    assert all(f"table-{number}" in files for number in find_paper(paper).tables)
    assert {"dsen": "maximum-scores.pdf", "cocoa": "generated-features.pdf"}[paper] in files
    return ended["studies"]


@pytest.mark.parametrize("paper", ["dsen", "cocoa"])
def test_every_row_runs_to_the_tables_and_figures(command, paper):
    budget = [
        "--trials",
        0,
        "--image-trials",
        0,
        "--seeds",
        1,
        "--folds",
        "sans",
        "--set",
        *TINY_STEPS[paper],
    ]
    check_whole_paper(paper, *command("--paper", paper, "--data", "demo", "--local", "--json", *budget))


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["dsen", "cocoa"])
def test_the_whole_paper_on_ray(command, paper):
    budget = ["--trials", 0, "--image-trials", 0, "--seeds", 1, "--set", *TINY_STEPS[paper]]
    studies = check_whole_paper(paper, *command("--paper", paper, "--data", "demo", "--json", *budget))
    assert {len(study["folds"]) for study in studies.values()} == {4}


def test_rows_share_their_stages_and_those_that_cannot_apply_say_why(command, toy_data, monkeypatch):
    jobs, run_pack = [], compute.run_pack
    monkeypatch.setattr(
        compute,
        "run_pack",
        lambda s, pack, device, **more: jobs.extend(pack) or run_pack(s, pack, device, **more),
    )
    flags = [
        "--paper",
        "cocoa",
        "--rows",
        "cocoa_s3,cocoa,spnet_dann",
        "--data",
        toy_data,
        "--frozen",
        "--local",
    ]
    flags += ["--trials", 0, "--seeds", 1, "--json", "--preset", "quick", "--set", *TINY_STEPS["cocoa"]]
    status, out, err = command(*flags)
    assert status == 0, err
    assert "compares source domains" in json.loads(out)["skipped"]["spnet_dann"]
    assert sum(job.name == "generator" for job in jobs) == 2  # one to validate and one to test, for both rows
    jobs.clear()
    assert command(*flags)[1] == out
    assert not jobs


def test_a_file_in_the_way_of_the_report_is_found_early_and_costs_no_result(
    command, toy_data, workspace, tmp_path, monkeypatch
):
    flags = ["--paper", "dsen", "--rows", "sae", "--table", "4", "--data", toy_data, "--frozen", "--local"]
    flags += ["--trials", 0, "--seeds", 1, "--json", "--out", tmp_path / "out"]
    (tmp_path / "out/tables").mkdir(parents=True)
    (mine := tmp_path / "out/tables/dsen-table-4.tex").write_text("mine")
    status, _, err = command(*flags)
    assert (status, mine.name in err, (workspace / "studies").exists()) == (2, True, False)

    mine.unlink()
    run_pack = compute.run_pack
    monkeypatch.setattr(
        compute, "run_pack", lambda *job, **more: mine.write_text("mine") and run_pack(*job, **more)
    )
    status, out, err = command(*flags)
    assert (status, mine.read_text(), list(json.loads(out)["studies"])) == (2, "mine", ["sae_toy"])

    mine.unlink()
    assert command(*flags)[0] == 0  # a job would have written the file again
    later = write_report(Store(workspace), tmp_path / "later", tables_only=True)
    assert {file.stem for file in later if "table-" in file.name} == {
        "dsen-table-4",
        "dsen-table-4-calibrated",
    }


@pytest.fixture
def earlier(toy_data, new_workspace):
    options = {"frozen": True, "trials": 3, "seeds": 2, "set": SMALL, "local": True}
    return Sweep("dsen", data=toy_data, workspace=new_workspace("earlier"), **options).run()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_replay_elsewhere_gives_the_same_scores_without_a_trial(
    command, earlier, toy_data, tmp_path, encoding
):
    (tmp_path / "result.json").write_text(earlier.model_dump_json(), encoding=encoding)
    status, out, err = command("--from", tmp_path / "result.json", "--data", toy_data, "--local", "--json")
    again = json.loads(out)
    assert (status, again["test"], sum(again["trials"].values())) == (0, earlier.test, 0)
    assert again["replay"]["differences"] == {}
    assert "+0.00" in err


@pytest.mark.figures
def test_a_replay_of_an_mlflow_run_says_what_differs(command, earlier, tmp_path):
    client = MlflowClient(earlier.tracking_uri)
    experiment = client.get_experiment_by_name(earlier.study).experiment_id
    run = client.search_runs([experiment], "tags.kind = 'final'")[0].info.run_id
    assert {"model", "settings.json"} < {file.path for file in client.list_artifacts(run)}
    noisier = write_features(tmp_path / "toy", noise=6.0)
    flags = ["--data", noisier, "--workspace", earlier.workspace, "--local", "--json"]
    replay = json.loads(command("--from", run, *flags)[1])["replay"]
    assert list(replay["differences"]) == ["data: fingerprint"]
    assert replay["now"]["standard"]["ZSL"] < replay["before"]["standard"]["ZSL"] == earlier.test["ZSL"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--paper", "dsenn"], "Did you mean dsen"),
        (["--paper", "dsen", "--table", "9"], "Unknown table"),
        (["--paper", "dsen", "--rows", "dssen"], "Did you mean dsen"),
        (["--paper", "dsen", "--data", "demo", "--set", "heads.lamda1=1"], "heads.lambda1"),
        (["--from", "absent.json"], "neither a file nor"),
        (["--from", __file__], "not the JSON result of a sweep"),
        (["--from", "0" * 32], "Cannot read the settings of run"),
        (["--from", __file__, "--trials", "0"], "--trials does not go with --from"),
    ],
)
def test_a_mistake_is_named(command, flags, message):
    status, _, err = command(*flags)
    assert (status, message in err) == (2, True), err
