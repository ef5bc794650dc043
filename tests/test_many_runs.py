"""Several studies in one command, variations of a study, and methods that are fitted once."""

import json

import pytest
import torch

from models.baselines.eszsl import ESZSL
from models.baselines.gram import Gram
from orchestrator import Backbone, Method, Study, Sweep
from orchestrator.core.errors import SweepFailed, UserError
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from orchestrator.search.several import resolve_several
from tests.test_command_line import python
from tests.toys import Linear, toy_study, write_features, write_images

MINE = """
from tests.toys import Linear, toy_study

print("a study's own output")
study = toy_study(Linear({}))
"""


def sweep_json(workspace, *flags, status=0):
    done = python("-m", "orchestrator.sweep", "--workspace", workspace, "--local", "--json", *flags)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr


def test_every_study_runs_on_every_data_set_and_one_that_fails_leaves_the_rest(tmp_path, workspace):
    birds, cars = write_features(tmp_path / "birds/data"), write_features(tmp_path / "cars/data", classes=14)
    (broken := tmp_path / "broken.py").write_text(MINE.format("fault='exception'"))
    flags = ["--study", f"eszsl,{broken}", "--data", birds, "--data", cars, "--trials", 0, "--seeds", 1]
    output, said = sweep_json(workspace, *flags, "--set", "eszsl.λ=2", status=1)

    assert list(output["studies"]) == [f"eszsl_data ({birds})", f"eszsl_data ({cars})"]
    assert list(output["failed"]) == [f"broken_data ({birds})", f"broken_data ({cars})"]
    alone = Sweep("eszsl", cars, trials=0, seeds=1, set={"eszsl.λ": 2}, workspace=workspace, local=True).run()
    assert output["studies"][f"eszsl_data ({cars})"]["test"] == alone.test
    assert f"{alone.test['H']:.1f} ± {alone.interval['H']:.1f}" in said
    assert output["report"][0].endswith(".html")


def test_a_study_named_twice_runs_once_and_a_field_that_none_has_is_refused(toy_data, workspace):
    def resolved(*names, **options):
        rows = [Sweep(name, toy_data, workspace=workspace, **options) for name in names]
        return [study.title for study in resolve_several(rows, dry=True)[0]]

    assert resolved("best", "BEST", "sae") == ["best_toy", "sae_toy"]
    with pytest.raises(UserError, match="nowhere"):
        resolved("best", "sae", set={"nowhere.λ": 1})


def test_reproduce_refuses_a_second_data_set():
    done = python("-m", "orchestrator.reproduce", "--paper", "dsen", "--data", "a", "--data", "b")
    assert (done.returncode, "takes one --data" in done.stderr) == (2, True)


def test_a_variation_holds_the_winners_and_chooses_its_own_threshold(toy_data, workspace):
    options = {"workspace": workspace, "local": True}
    searched = Sweep(toy_study(), toy_data, trials=7, **options).run()
    folder = StudyFolder(Store(workspace), searched.study, searched.version)
    stored, winners = Store(workspace).files(folder.path), searched.folds["standard"].params

    few, same = Sweep(toy_study(), toy_data, **options).vary({"linear.steps": [2, 20]})

    assert (same.test, same.folds["standard"].val) == (searched.test, searched.folds["standard"].val)
    by_hand = {"linear.lr": winners["linear.lr"], "linear.steps": 2}
    expected = Sweep(toy_study(), toy_data, set=by_hand, trials=0, **options).run()
    assert (few.test, few.folds["standard"].params) == (expected.test, expected.folds["standard"].params)
    assert few.test != same.test
    assert few.study == "toy_toy_vary"
    assert few.to_frame()["won"].sum() == 2
    assert Store(workspace).files(folder.path) == stored


def test_defaults_that_ran_without_a_search_are_not_taken_for_winners(toy_data, workspace):
    Sweep(toy_study(), toy_data, trials=0, workspace=workspace, local=True).run()
    (varied,) = Sweep(toy_study(), toy_data, workspace=workspace, local=True).vary({"linear.steps": [2]})
    assert varied.notes[-1] == "The other settings are the study's winners of 4 trials."


def test_each_fold_keeps_its_own_winners_in_a_grid(tmp_path, workspace):
    data = write_features(tmp_path / "data", domains="abc")
    (mine := tmp_path / "mine.py").write_text(MINE.format(""))
    flags = ["--study", mine, "--data", data, "--seeds", 1, "--folds", "a,b"]
    output, said = sweep_json(workspace, *flags, "--vary", "linear.steps=3,5", "linear.fault_above=1,2.0")

    cells = [f"linear.steps={steps}, linear.fault_above={above}" for steps in (3, 5) for above in (1, 2)]
    assert list(output["variations"]) == [f"mine_data_vary ({cell})" for cell in cells]
    for variation in output["variations"].values():
        for name, fold in output["folds"].items():
            assert variation["folds"][name]["params"]["linear.lr"] == fold["params"]["linear.lr"]
    assert "validation" in said


def test_the_backbone_can_be_varied(tmp_path, workspace):
    stages = {"backbone": Backbone(name="tiny", image_size=16), "linear": Linear()}
    sweep = Sweep(
        Study(Method("mine", stages), seeds=1),
        write_images(tmp_path / "images"),
        workspace=workspace,
        local=True,
    )
    small, large = sweep.vary({"backbone.image_size": "16,24"})
    assert [each.fixed for each in (small, large)] == [
        {"backbone.image_size": 16},
        {"backbone.image_size": 24},
    ]
    assert small.test == sweep.run().test
    assert len(list(workspace.glob("artifacts/features-*"))) == 2


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"linear.stepz": [1]}, "linear.steps"),
        ({"linear.steps": "1:9"}, "must be listed"),
        ({"linear.steps": ["many"]}, "is not allowed"),
        ({"linear.lr": [0.1]}, "both fixed with --set and varied"),
        ({"linear.steps": range(1, 21), "linear.fault_above": range(20)}, "400 variations"),
        ({}, "at least one field"),
    ],
)
def test_a_mistake_in_the_values_is_refused_before_the_search(toy_data, workspace, values, cause):
    with pytest.raises(UserError, match=cause):
        Sweep(toy_study(), toy_data, set={"linear.lr": 0.02}, workspace=workspace, local=True).vary(values)
    assert not (workspace / "studies").exists()


class Noisy(ESZSL):
    def solve(self, model, context):
        super().solve(model, context)
        for tensor in model.state_dict().values():
            tensor += tensor.std() * torch.randn_like(tensor)


class Untruthful(Noisy):
    deterministic = True


def solved_by(stage, toy_data, workspace):
    method = Method("mine", {"backbone": Backbone(prefer_shipped=True), "gram": Gram(), "fit": stage})
    return Sweep(Study(method, seeds=3), toy_data, workspace=workspace, local=True).run()


@pytest.mark.parametrize(("stage", "fits"), [(ESZSL(), 1), (Noisy(), 3)])
def test_only_a_method_that_says_so_is_fitted_once_for_all_seeds(toy_data, workspace, stage, fits):
    result = solved_by(stage, toy_data, workspace)
    assert len(list(workspace.glob("artifacts/fit-*"))) == 1 + fits  # the one trial is on other data
    assert (result.seeds, result.shared_by_seeds) == (3, [])
    assert (result.seed_interval["ZSL"] == 0) == (fits == 1)
    assert result.interval["ZSL"] > 1


def test_a_stage_that_says_so_and_draws_random_numbers_fails(toy_data, workspace):
    with pytest.raises(SweepFailed, match="Untruthful drew random numbers"):
        solved_by(Untruthful(), toy_data, workspace)
