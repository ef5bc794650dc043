"""`Sweep` from Python: study functions, progress, and debuggers."""

import pdb
import subprocess
import sys
import traceback
from dataclasses import fields
from pathlib import Path

import pytest

from orchestrator import Backbone, EndToEnd, Method, Study, Sweep
from orchestrator.cli.flags import FLAGS
from tests.toys import Linear, toy_study, write_features, write_images


def test_a_study_function_is_told_its_situation(tmp_path, workspace):
    def study(situation):
        return toy_study(
            Linear(steps=7 if situation.has_domains and situation.quick else 1), trials=0, seeds=1
        )

    data = write_features(tmp_path / "domains", domains="abc")
    result = Sweep(study, data, preset="quick", folds=["a"], workspace=workspace, local=True).run()
    assert (result.study, result.origin.settings["linear.steps"]) == ("toy_domains", 7)


def test_a_sweep_offers_its_options_and_four_methods():
    options = {option.name for option in fields(Sweep)}
    assert options == {"study", *FLAGS}
    methods = {"plan", "fetch", "run", "vary"}
    assert {name for name in dir(Sweep("demo")) if not name.startswith("_")} == options | methods


@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_is_shown_on_a_terminal(toy_data, workspace, capfd, monkeypatch, on_terminal):
    monkeypatch.setattr("os.isatty", lambda descriptor: on_terminal)
    Sweep(toy_study(), toy_data, workspace=workspace, local=True).run()
    out, err = capfd.readouterr()
    assert (out, "[4/6] standard linear 3 complete, val H" in err) == ("", on_terminal)


def test_progress_is_shown_in_a_notebook(toy_data, workspace, capsys, monkeypatch):
    """Its streams are Python objects, and nothing that is written to a descriptor need appear."""
    monkeypatch.setattr("builtins.get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    Sweep(toy_study(), toy_data, workspace=workspace, local=True).run()
    assert "[4/6] standard linear 3 complete, val H" in capsys.readouterr().err


def test_with_debug_a_stages_exception_keeps_its_frames(toy_data, workspace):
    with pytest.raises(ZeroDivisionError) as raised:
        Sweep(toy_study(Linear(fault="exception")), toy_data, workspace=workspace, debug=True).run()
    frame, _ = list(traceback.walk_tb(raised.tb))[-1]
    assert len(frame.f_locals["batch"].labels) == 32


def test_under_pdb_a_local_sweep_stops_where_the_stage_raised(toy_data, workspace, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from tests.toys import Linear, toy_study\nstudy = toy_study(Linear(fault='exception'))"
    )
    command = [sys.executable, "-m", "pdb", "-c", "continue", "-m", "orchestrator.sweep", "--local"]
    command += ["--study", file, "--data", toy_data, "--workspace", workspace]
    typed = "p 'rows', len(batch.labels)\nimport os; os._exit(0)\n"
    done = subprocess.run(command, input=typed, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "('rows', 32)" in done.stdout


class Stopping(Linear):
    def build(self, problem):
        breakpoint()
        pdb.set_trace()
        return super().build(problem)


class StoppingOnImages(Stopping, EndToEnd):
    pass


@pytest.mark.parametrize("kind", [Stopping, StoppingOnImages])
def test_breakpoints_fire_in_real_jobs_only(tmp_path, workspace, monkeypatch, kind):
    callers = []

    def stop():
        callers.append({frame.name for frame in traceback.extract_stack()})

    monkeypatch.setattr(sys, "breakpointhook", stop)
    monkeypatch.setattr(pdb, "set_trace", stop)
    method = Method("mine", {"backbone": Backbone(name="tiny", image_size=16), "linear": kind(steps=2)})
    Sweep(Study(method, seeds=1), write_images(tmp_path / "images"), workspace=workspace, local=True).run()
    assert len(callers) == 4  # two in the trial, and two in the final seed
    assert all("run_pack" in names for names in callers)
