import json
import sys
from pathlib import Path

import pytest

from orchestrator import workspace as command
from orchestrator.cluster import compute
from orchestrator.core.artifacts import (
    BACKBONE_WEIGHTS,
    WEIGHTS,
    find_artifact,
    make_key,
    tuned_features_key,
    write_artifact,
)
from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import winner
from orchestrator.housekeeping import cleaning
from orchestrator.housekeeping.cleaning import find_leftovers, free
from orchestrator.reports.studies import choose_studies
from tests.reports.stored import FOLDS, HOSTILE_STUDY, study

CHAINED = study(HOSTILE_STUDY, chained=True)
UNRECORDED = make_key("linear", "of no run")


@pytest.fixture
def run(store, monkeypatch, capsys):
    def run(*flags, answer=None):
        monkeypatch.setattr(sys, "argv", ["workspace", "--workspace", store.address, *flags])
        monkeypatch.setattr(sys.stdin, "isatty", lambda: answer is not None)
        monkeypatch.setattr("builtins.input", lambda _: answer)
        monkeypatch.setattr(command, "run_command", lambda action: action())
        command.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def chained(store):
    return choose_studies(store, [f"{HOSTILE_STUDY}_toy"])[0]


def losers(chained):
    trials = [run for run in chained.folder.runs() if run.round == "linear"]
    return [run for run in trials if run is not winner(trials, "H")]


def names(store, kind):
    return {leftover.name for leftover in find_leftovers(store) if leftover.kind == kind}


def test_the_list_has_state_scores_and_disk_use(finished, store, chained, run):
    chained.folder.save_fold("sketch", chained.facts["photo"])
    with Lease(choose_studies(store, ["dsen_toy"])[0].folder).held():
        listed = {each["study"]: each for each in json.loads(run("--json"))["studies"]}
    assert [listed[name]["state"] for name in ("s2v_toy", "dsen_toy", chained.name)] == [
        "finished",
        "running",
        "stopped",
    ]
    assert listed["s2v_toy"]["test"] == pytest.approx(finished.results["s2v"].test["H"])
    assert listed[chained.name]["test"] is None
    assert listed[chained.name]["validation"] == finished.results["hostile"].folds["photo"].val["H"]
    assert 0 < listed["s2v_toy"]["bytes"] < sum(store.files("").values())
    assert f"s2v_toy@{finished.results['s2v'].version}" in run()


def test_nothing_is_freed_without_consent(store, run):
    before = store.files("")
    for answer in (None, "", "no"):
        assert "Nothing was deleted" in run("--clean", answer=answer)
    assert store.files("") == before
    assert "Freed" in run("--clean", answer="y")
    assert "nothing to free" in run("--clean", "--yes")


def test_a_cleaned_study_reruns_without_training_and_grows_like_any_other(
    finished, store, chained, monkeypatch
):
    before, leftovers = store.files(""), find_leftovers(store)
    assert {each.name for each in leftovers} == {run.artifacts["jitter"] for run in losers(chained)}
    free(store, leftovers)
    gone = {name: size for name, size in before.items() if store.size(name) is None}
    assert {Path(name).name for name in gone} == {WEIGHTS}
    assert sum(gone.values()) == sum(each.bytes for each in leftovers)

    jobs, run_pack = [], compute.run_pack
    monkeypatch.setattr(
        compute,
        "run_pack",
        lambda s, pack, device, **more: jobs.extend(pack) or run_pack(s, pack, device, **more),
    )
    assert finished.sweep(CHAINED, store, folds=FOLDS[:1], trials=4).test == finished.results["hostile"].test
    assert not jobs
    assert finished.sweep(CHAINED, store, folds=FOLDS[:1], trials=5).training_trials["complete"] == 5
    assert jobs


def test_freed_weights_are_computed_again_when_another_study_needs_them(finished, store, chained):
    first = losers(chained)[0]
    free(store, find_leftovers(store))
    narrowed = CHAINED.fix({"jitter.spread": first.params["jitter.spread"], "linear.lr": 0.1})
    finished.sweep(narrowed, store, folds=FOLDS[:1], seeds=1)
    assert WEIGHTS in find_artifact(store, first.artifacts["jitter"]).files
    # It still loses in the first study, but now wins in the second.
    assert first.artifacts["jitter"] not in names(store, cleaning.LOSING_WEIGHTS)


def test_orphans_and_a_losing_backbones_features_go_and_live_artifacts_stay(store, chained):
    key = losers(chained)[0].artifacts["jitter"]
    replaced = find_artifact(store, key).location("").rstrip("/")
    write_artifact(store, key, [(WEIGHTS, b"w"), (BACKBONE_WEIGHTS, b"e")])
    write_artifact(store, f"{tuned_features_key(key)}/00000", [("features.npy", b"f")])
    write_artifact(store, UNRECORDED, [(WEIGHTS, b"w")])
    dead = f"artifacts/{make_key('features', 'dead')}/00001/0a1b2c3d"
    store.write(f"{dead}/.features.npy.4e5f6a7b", b"half")
    assert names(store, cleaning.ORPHANS) == {replaced, dead}
    free(store, find_leftovers(store))
    assert tuned_features_key(key) not in store.folders("artifacts")
    assert find_artifact(store, key).files == {}
    assert find_artifact(store, UNRECORDED).files == {WEIGHTS: 1}
    assert not find_leftovers(store)


def test_the_users_files_stay_wherever_they_are(store, chained):
    key = losers(chained)[0].artifacts["jitter"]
    orphan = find_artifact(store, key).location("")
    live = write_artifact(store, key, [(WEIGHTS, b"w"), (BACKBONE_WEIGHTS, b"e")])
    features = write_artifact(store, f"{tuned_features_key(key)}/00000", [("features.npy", b"f")])
    theirs = [
        "checkpoints/epoch90.pt",
        "checkpoints/.gitkeep",
        "checkpoints/best.safetensors",
        f"checkpoints/{make_key('model', 'named by a hash too')}.safetensors",
        f"checkpoints/old/{key}.safetensors",
        "artifacts/plots/manifest.json",
        f"artifacts/mine/0a1b2c3d/{WEIGHTS}",
        f"artifacts/{key}/backup/{WEIGHTS}",
        f"artifacts/{key}/20240131/{WEIGHTS}",
        f"artifacts/{tuned_features_key(key)}/notes.txt",
        f"{orphan}notes.txt",
        f"{orphan}copy/{WEIGHTS}",
        live.location("mine.safetensors"),
        features.location("tsne.npy"),
        f"{chained.folder.path}/folds/notes.txt",
    ]
    for name in theirs:
        store.write(name, b"mine")
    free(store, find_leftovers(store))
    assert [name for name in theirs if store.read(name) != b"mine"] == []
    ours = [f"{orphan}{WEIGHTS}", live.location(WEIGHTS), features.location("features.npy")]
    assert [store.size(name) for name in ours] == [None] * 3
    assert not find_leftovers(store)
    assert [facts["name"] for facts in chained.folder.folds()] == FOLDS[:1]


def test_a_smaller_budget_does_not_make_the_larger_ones_winner_a_loser(finished, store, chained):
    finished.sweep(CHAINED, store, folds=FOLDS[:1], trials=0)
    best = winner([run for run in chained.folder.runs() if run.round == "linear"], "H")
    assert best.number > 0
    assert best.artifacts["jitter"] not in names(store, cleaning.LOSING_WEIGHTS)


def test_a_checkpoint_stays_while_a_stopped_study_might_resume_from_it(store, chained):
    done = f"checkpoints/{chained.finals['photo'][0].artifacts['linear']}.safetensors"
    half = f"checkpoints/{UNRECORDED}.safetensors"
    for name in (done, half):
        store.write(name, b"state")
    store.write_json(f"progress/{UNRECORDED}.json", 0.5)
    approved = find_leftovers(store)
    assert names(store, cleaning.CHECKPOINTS) == {done, half}
    chained.folder.save_fold("photo", chained.facts["photo"])  # a sweep starts after the preview, and stops
    free(store, approved)
    assert list(store.files("checkpoints")) == [Path(half).name]


def test_nothing_is_cleaned_while_a_sweep_runs(store, chained):
    approved, before = find_leftovers(store), store.files("artifacts")
    with Lease(chained.folder).held():
        with pytest.raises(UserError, match="A sweep is running"):
            find_leftovers(store)
        with pytest.raises(UserError, match="is running"):
            free(store, approved)
    assert store.files("artifacts") == before
