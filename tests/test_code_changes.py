import importlib
import sys
from functools import cache

import pytest

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.search.execution import run_study
from orchestrator.search.observer import Observer
from orchestrator.search.resolving import draft, resolve
from tests.toys import Linear, toy_study

BUILT = []


SCALE = 1


@cache
def cached_scale():
    return SCALE


class Cached(Linear):
    def build(self, problem):
        model = super().build(problem)
        model.vectors = model.vectors * cached_scale()
        return model


class Counting(Linear):
    def build(self, problem):
        BUILT.append(problem.n_seen)
        return super().build(problem)


STUDY = '''
from my_scale import SCALE
from tests.toys import Linear, toy_study

class Mine(Linear):
    """A user's stage."""

    def build(self, problem):
        model = super().build(problem)
        model.vectors = model.vectors * SCALE
        return model

study = toy_study(Mine(), trials=1, seeds=1)
'''


@pytest.fixture
def run(tmp_path, toy_data, workspace, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run_edited(study=STUDY, scale="SCALE = 1", **options):
        (tmp_path / "mine.py").write_text(study)
        (tmp_path / "my_scale.py").write_text(scale)
        return Sweep(tmp_path / "mine.py", data=toy_data, workspace=workspace, local=True, **options).run()

    return run_edited


def test_comments_and_docstrings_are_not_changes(run):
    assert run() == run(STUDY.replace("A user's stage", "Reworded") + "\n# a comment\n")


def test_an_edit_to_an_imported_module_stops_the_sweep_until_the_user_decides(run):
    first = run()
    with pytest.raises(UserError, match=r"linear \(study_file_mine.Mine\)"):
        run(scale="SCALE = 0.01")
    recomputed = run(scale="SCALE = 0.01", on_code_change="recompute")
    assert recomputed.version != first.version
    assert recomputed.folds["standard"].params != first.folds["standard"].params
    assert run(scale="SCALE = 0.01") == recomputed
    assert run() == first


def test_kept_results_are_kept_from_then_on(run):
    first = run()
    assert run(scale="SCALE = 2 - 1", on_code_change="keep").folds == first.folds
    assert run(scale="SCALE = 2 - 1").folds == first.folds


def test_mending_code_that_never_ran_asks_nothing(run):
    with pytest.raises(UserError, match="TypeError"):
        run(scale="SCALE = None")
    assert run().trials["failed"] == 0


LATE = STUDY.replace("from my_scale import SCALE\n", "").replace(
    "        model = super", "        from my_scale import SCALE\n        model = super"
)


def test_an_import_inside_a_function_counts_too(run):
    first = run(LATE)
    with pytest.raises(UserError, match="code has changed"):
        run(LATE, scale="SCALE = -1")
    assert run(LATE, scale="SCALE = -1", on_code_change="recompute").folds != first.folds


def test_workers_run_the_helper_that_the_sweep_began_with(run, tmp_path, toy_data, new_workspace):
    expected = run(LATE).test

    class Editor(Observer):
        def planned(self, plans):
            (tmp_path / "my_scale.py").write_text("raise RuntimeError('the edited helper ran')")

    on_ray = Sweep(tmp_path / "mine.py", data=toy_data, workspace=new_workspace("other"))
    assert run_study(resolve(on_ray), Editor()).test == expected


def test_what_a_stage_keeps_in_its_module_while_it_runs_is_no_edit(toy_data, workspace):
    sweep = Sweep(toy_study(Counting(), trials=1, seeds=1), data=toy_data, workspace=workspace, local=True)
    assert sweep.run() == sweep.run()
    assert BUILT


def test_the_search_space_beside_a_stage_is_not_its_code(run):
    first = run()
    assert run(STUDY.replace("trials=1", "trials=2")).version == first.version


def test_two_studies_may_each_have_a_helper_of_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for steps in (5, 6):
        (tmp_path / str(steps)).mkdir()
        (tmp_path / f"{steps}/my_scale.py").write_text(f"SCALE = {steps}")
        (tmp_path / f"{steps}/mine.py").write_text(STUDY.replace("Mine()", "Mine(steps=SCALE)"))
    for steps in (5, 6, 5):
        assert draft(Sweep(tmp_path / f"{steps}/mine.py")).method.settings()["linear.steps"] == steps


def test_keep_means_the_results_of_the_code_that_ran_last(run):
    first = run()
    run(scale="SCALE = -1", on_code_change="recompute")
    assert run() == first
    with pytest.raises(UserError, match=r"Mine\) in SCALE"):
        run(scale="SCALE = 1.0")
    assert run(scale="SCALE = 1.0", on_code_change="keep").folds == first.folds


def test_a_cached_function_does_not_answer_for_earlier_code(toy_data, workspace, monkeypatch):
    study = toy_study(Cached(), trials=0, seeds=1)
    sweep = Sweep(study, toy_data, workspace=workspace, local=True, on_code_change="recompute")
    before = sweep.run().test["ZSL"]
    monkeypatch.setitem(globals(), "SCALE", 0)
    assert sweep.run().test["ZSL"] < before


def test_a_module_that_was_edited_and_not_reloaded_is_refused(toy_data, workspace, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    text = STUDY.replace("from my_scale import SCALE", "SCALE = 1")
    (tmp_path / "imported.py").write_text(text)
    module = importlib.import_module("imported")

    def run():
        return Sweep(
            module.study, toy_data, workspace=workspace, local=True, on_code_change="recompute"
        ).run()

    first = run()
    (tmp_path / "imported.py").write_text(text.replace("SCALE = 1", "SCALE = 0.0"))
    with pytest.raises(UserError, match="edited since Python imported it"):
        run()
    importlib.reload(module)
    assert run().test != first.test
