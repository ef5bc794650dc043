"""`python -m orchestrator.sweep`, in processes of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import Sweep

ROOT = Path(__file__).parents[1]
STUDY = """
from my_settings import STEPS
from tests.toys import Linear, toy_study

class Noisy(Linear):
    def build(self, problem):
        print("a method's own output")
        return super().build(problem)

study = toy_study(Noisy(steps=STEPS), window=3)
"""


def python(*arguments, cwd=ROOT):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--list"], 0, "dsen_cub dsen_sun dsen_awa2 dsen_apy"),
        (["--help"], 0, "--frozen"),
        (["--study", "dsen_cubb"], 2, "Did you mean dsen_cub"),
        (["--study", "dsen_cub", "--trails", "3"], 2, "--trails"),
        (["--study", "dsen_cub", "--set", "heads.lr"], 2, "stage.field=value"),
        (["--study", "absent.py"], 2, "There is no study file"),
    ],
)
def test_help_and_typos_are_answered_without_loading_torch(arguments, status, text):
    done = python("-X", "importtime", "-m", "orchestrator.sweep", *arguments)
    assert (done.returncode, text in done.stdout + done.stderr) == (status, True)
    assert not {"torch", "ray", "mlflow"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }


def test_a_locale_without_greek_letters_is_no_error(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = python("-m", "orchestrator.sweep", "--list")
    assert (done.returncode, "\\u03c6_c" in done.stdout) == (0, True)


def test_ray_repeats_the_local_search_from_a_folder_with_its_own_models(tmp_path, toy_data, new_workspace):
    (home := tmp_path / "home").mkdir()
    (home / "models.py").write_text("raise SystemExit('the wrong models')")
    (studies := tmp_path / "studies").mkdir()
    (studies / "mine.py").write_text(STUDY)
    (studies / "my_settings.py").write_text("STEPS = 25")
    flags = ["--study", studies / "mine.py", "--data", toy_data, "--trials", 14, "--json"]
    done = python("-m", "orchestrator.sweep", *flags, "--workspace", new_workspace("ray"), cwd=home)
    assert done.returncode == 0, done.stderr
    on_ray = json.loads(done.stdout)
    local = Sweep(
        studies / "mine.py", data=toy_data, trials=14, workspace=new_workspace("local"), local=True
    ).run()

    assert on_ray["study"] == "mine_toy"
    assert {"U", "S", "H", "ZSL"} <= set(on_ray["test"])
    assert (on_ray["test"], on_ray["trials"]) == (local.test, local.trials)
    fold = local.folds["standard"]
    assert [on_ray["folds"]["standard"][key] for key in ("params", "val")] == [fold.params, fold.val]
    assert "95% interval" in done.stderr
    assert "Started a local Ray" not in done.stderr
    assert "Started a local Ray" in next((tmp_path / "ray" / "logs").iterdir()).read_text()
    assert [path.name for path in home.iterdir()] == ["models.py"]


def test_a_models_module_that_was_imported_first_is_named(tmp_path):
    (tmp_path / "models.py").touch()
    done = python("-c", "import models, orchestrator.core.index as i; i.find_study('demo')", cwd=tmp_path)
    assert f"{tmp_path}/models.py" in done.stderr
    assert "hides zsl-orchestrator's package 'models'" in done.stderr
