import subprocess
import sys

import numpy as np
import pytest

from orchestrator import prepare
from orchestrator.data.download.catalogue import BENCHMARKS
from tests.data.benchmark_files import picture, write_domainnet, write_xlsa17


def test_a_folder_is_summarised_with_its_names_as_they_are(tmp_path, run_main):
    write_domainnet(tmp_path / "[bold]mine")
    status, output, _ = run_main(prepare, tmp_path)  # the one folder inside is found
    assert status == 0
    assert "[bold]mine (domainnet layout)" in output
    assert "6: 2 train, 2 validation, 2 unseen" in output
    assert "sketch, 18: 8 training, 4 seen test, 6 unseen test" in output
    assert "No problems found" in output


def test_problems_of_features_and_images_come_at_once(tmp_path, run_main):
    features = np.ones((5, 30))
    features[0, 3] = np.inf
    picture(write_xlsa17(tmp_path, samples={"features": features}) / "images/ant/1.png")
    status, output, errors = run_main(prepare, tmp_path)
    assert status == 2
    assert "sample 4 has NaN or infinite" in errors
    assert "fox/30.png" in errors
    assert "No problems" not in output


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("awa", "Did you mean awa2"),
        ("no/such", "does not exist"),
        ("set.zip", "Unpack it"),
        ("samples.txt", "is a file"),
        ("empty", "no known layout"),
    ],
)
def test_what_is_no_data_set_is_explained(tmp_path, monkeypatch, run_main, argument, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set.zip").touch()
    (tmp_path / "samples.txt").touch()
    (tmp_path / "empty").mkdir()
    status, _, errors = run_main(prepare, argument)
    assert status == 2
    assert message in errors


def test_every_benchmark_has_a_name():
    assert set(prepare.NAMES) == {*BENCHMARKS, "demo"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.prepare", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--mirror" in result.stdout
    assert "numpy" not in result.stderr
