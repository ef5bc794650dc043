import sys

import pytest

from orchestrator import Sweep
from orchestrator.core.errors import UserError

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
        sys.modules.pop("my_scale", None)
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
