"""A model folder, copied away from a workspace that is then deleted."""

import csv
import io
import json
import shutil
import sys
from functools import partial

import mlflow.pyfunc
import numpy as np
import pytest

from orchestrator import Sweep, predict
from orchestrator.core.artifacts import open_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.search.resolving import resolve
from orchestrator.serving.model import Model
from tests.toys import toy_study, write_features

SMALL = {"heads.hidden": 64, "heads.steps": 60}
SMALL_COCOA = {"generator.steps": 200, "generator.σ": 0.3, "generator.hidden": 128, "generator.lr": 2e-3}


class Trained:
    def __init__(self, folder, database, study, **options):
        Store(workspace := folder / "workspace").create()
        shutil.copy(database, workspace)
        sweep = Sweep(study, trials=0, image_trials=0, seeds=1, workspace=workspace, local=True, **options)
        self.result, design = sweep.run(), resolve(sweep)
        self.dataset, self.split = design.dataset, design.folds[0].final
        (run,) = [run for run in design.folder.runs() if run.kind == "final"]
        stored = open_artifact(Store(workspace), list(run.artifacts.values())[-1]).predictions()
        names = np.array(self.dataset.classes)[self.split.classes]
        self.answers, self.zsl_answers = names[stored.answers(run.threshold)], names[stored.unseen]
        self.model = shutil.copytree(self.result.folds[design.folds[0].name].model, folder / "model")
        shutil.rmtree(workspace)


@pytest.fixture(scope="module")
def on_images(tmp_path_factory, empty_database):
    folder, settings = tmp_path_factory.mktemp("images"), {**SMALL, "finetune.epochs": 0.3}
    trained = Trained(folder, empty_database, "dsen_demo", folds=["sans"], set=settings)
    (folder / "pictures").mkdir()
    trained.paths = [folder / "pictures" / f"{row:05}.PNG" for row in trained.split.eval_rows]
    for row, path in zip(trained.split.eval_rows, trained.paths, strict=True):
        trained.dataset.images.open(row).save(path)
    (folder / "pictures" / ".DS_Store").write_bytes(b"\0")
    return trained


@pytest.fixture(scope="module")
def on_features(tmp_path_factory, empty_database, toy_data):
    return Trained(tmp_path_factory.mktemp("features"), empty_database, "eszsl", data=toy_data)


@pytest.fixture
def command(run_main):
    return partial(run_main, predict)


def test_images_get_the_answers_that_were_scored(on_images, command):
    status, out, _ = command("--model", on_images.model, on_images.paths[0].parent, "--json")
    listed = json.loads(out)
    assert (status, [entry["path"] for entry in listed]) == (0, list(map(str, on_images.paths)))
    assert [entry["class"] for entry in listed] == on_images.answers.tolist()
    assert {entry["seen"] for entry in listed} == {True, False}
    _, out, _ = command("--model", on_images.model, *on_images.paths, "--json", "--unseen-only")
    assert [entry["class"] for entry in json.loads(out)] == on_images.zsl_answers.tolist()


def test_mlflow_loads_it_without_a_pickle(on_images):
    assert {file.suffix for file in on_images.model.iterdir()} == {".safetensors", ".json", ""}
    answers = mlflow.pyfunc.load_model(on_images.model).predict([str(path) for path in on_images.paths[:50]])
    assert answers["class"].tolist() == on_images.answers[:50].tolist()


def test_every_broken_image_is_named(on_images, command, tmp_path):
    (tmp_path / "broken.jpg").write_text("no image")
    status, out, err = command("--model", on_images.model, tmp_path / "broken.jpg", tmp_path / "absent.png")
    assert (status, out, "broken.jpg" in err, "absent.png" in err) == (2, "", True, True)


def test_features_are_ranked_after_the_offset(on_features):
    features = on_features.dataset.features.load()[on_features.split.eval_rows]
    ranked = Model(on_features.model).rank(features, top=24)
    assert [guesses[0].name for guesses in ranked] == on_features.answers.tolist()
    assert all(np.diff([guess.score for guess in guesses]).max() < 1e-6 for guesses in ranked)
    assert {len(guesses) for guesses in ranked} == {24}


def new_classes(folder, header="f,e,d,c,b,A"):
    """Classes that the toy data lacks, with features from the same map. The columns are in reverse."""
    random = np.random.default_rng(0)
    random.normal(size=(24, 6))
    mapping, attributes = random.normal(size=(6, 20)), np.random.default_rng(5).normal(size=(2, 6)) * 2
    rows = [
        f"{name},{','.join(map(str, row[::-1]))}"
        for name, row in zip(["=1+1", "new"], attributes, strict=True)
    ]
    (folder / "new.csv").write_text("\n".join([f"class,{header}", *rows]))
    np.save(folder / "new.npy", attributes @ mapping)
    return folder / "new.csv", folder / "new.npy"


def test_new_classes_compete_and_stay_text_in_a_spreadsheet(on_features, command, tmp_path):
    table, features = new_classes(tmp_path)
    _, out, _ = command("--model", on_features.model, "--classes", table, features, "--csv", "--top", 1)
    rows = [(row["class"], row["kind"]) for row in csv.DictReader(io.StringIO(out))]
    assert rows == [("'=1+1", "unseen"), ("new", "unseen")]


def test_a_generative_model_refits_its_classifier_for_new_classes(tmp_path, empty_database):
    data = write_features(tmp_path / "data", noise=1.0)
    trained = Trained(
        tmp_path, empty_database, "cocoa", data=data, frozen=True, preset="quick", set=SMALL_COCOA
    )
    model, dataset = Model(trained.model), trained.dataset
    # Twins of seen classes, which the generator knows well but the classifier has no outputs for.
    twins = [0, 5, 9]
    model.add_classes([f"twin of {label}" for label in twins], dataset.vectors[twins])
    centres = np.array([dataset.features.load()[dataset.labels == label].mean(0) for label in twins])
    assert [top[0].name for top in model.rank(centres, unseen_only=True)] == model.classes[-3:]


def test_bad_input_is_explained(on_features, command, tmp_path):
    table, features = new_classes(tmp_path, header="f,e,d,c,b,z")
    np.save(tmp_path / "narrow.npy", np.zeros((2, 3)))
    np.save(tmp_path / "nan.npy", np.full((2, 20), np.nan))
    for arguments, cause in [
        (["--classes", table, features], "Missing: a. Unknown: z."),
        ([tmp_path / "narrow.npy"], "(N, 20)"),
        ([tmp_path / "nan.npy"], "Row 0"),
        ([tmp_path / "photo.jpg"], "no backbone"),
        (["--model", tmp_path, features], "not a model folder"),
    ]:
        status, _, err = command("--model", on_features.model, *arguments)
        assert (status, cause in err) == (2, True), err


def test_a_model_folder_cannot_make_us_import_a_module(on_features, tmp_path):
    folder = shutil.copytree(on_features.model, tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    card["stages"][0]["kind"] = "this.Stage"
    (folder / "model.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match="not one of ours"):
        Model(folder)
    assert "this" not in sys.modules


def test_a_deleted_model_folder_is_written_again(toy_data, workspace):
    sweep = Sweep(toy_study(trials=1, seeds=1), data=toy_data, workspace=workspace, local=True)
    shutil.rmtree(sweep.run().folds["standard"].model)
    assert Model(sweep.run().folds["standard"].model).card.study == "toy_toy"
