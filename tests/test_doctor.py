"""python -m orchestrator.doctor"""

import pytest
import torch

from orchestrator import doctor
from orchestrator.checkup import agreement
from orchestrator.checkup.nodes import NodeFacts, differences
from orchestrator.training import loop


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(agreement, "DSEN", {"heads.steps": 9, "heads.hidden": 16, "finetune.epochs": 0.05})
    monkeypatch.setattr(
        agreement, "COCOA", {"encoder.steps": 4, "generator.steps": 5, "generator.hidden": 16}
    )


def test_a_sound_machine_is_ready_and_its_workspace_keeps_nothing(run_main, workspace, brief):
    before = set(workspace.rglob("*"))
    status, said, _ = run_main(doctor, "--local", "--workspace", workspace)
    assert status == 0, said
    assert said.count("steps a second") == 3
    assert f"torch {torch.__version__.partition('+')[0]}" in said
    assert said.endswith("Verdict: ready.\n")
    assert not [path for path in set(workspace.rglob("*")) - before if path.is_file()]


@pytest.mark.slow
def test_a_fast_path_that_computes_something_else_is_found(run_main, workspace, brief, monkeypatch):
    def wrong_loss(training, *arguments, right=loop.Training._loss):
        total, terms = right(training, *arguments)
        is_wrong = training._stage.precision == "auto" and training._stage.trains_on_images
        return (2 * total if is_wrong else total), terms

    monkeypatch.setattr(loop.Training, "_loss", wrong_loss)
    status, said, _ = run_main(doctor, "--local", "--workspace", workspace)
    assert status == 1
    assert "Fine-tuning on images: loss/total is" in said
    assert said.endswith("Verdict: not ready. Fine-tuning on images went wrong.\n")


@pytest.mark.slow
def test_a_backbone_that_learns_nothing_is_found(run_main, workspace, brief, monkeypatch):
    def lose_gradients(training, *arguments, right=loop.Training._find_gradients):
        found = right(training, *arguments)
        if training._stage.precision == "auto":
            for parameter in training._in_encoders:
                parameter.grad = None
        return found

    monkeypatch.setattr(loop.Training, "_find_gradients", lose_gradients)
    status, said, _ = run_main(doctor, "--local", "--workspace", workspace)
    assert (status, "the backbone moved 0.00 times as far" in said) == (1, True)


def test_a_folder_that_is_no_workspace_is_refused(run_main, tmp_path):
    (tmp_path / "thesis.tex").touch()
    status, _, said = run_main(doctor, "--workspace", tmp_path)
    assert status == 2
    assert "is not a workspace" in said


def test_nodes_may_differ_in_builds_but_not_in_releases():
    head = NodeFacts("head", {"python": "3.11.7", "torch": "2.14.1+cpu", "ray": "2.61.0"}, [])
    worker = NodeFacts("worker", {"python": "3.11.9", "torch": "2.14.1+cu126", "ray": "2.61.0"}, [])
    assert not differences([head, worker])
    worker.versions["torch"] = "2.11.0"
    assert differences([head, worker]) == ["The nodes differ in torch: 2.14.1 on head, 2.11.0 on worker."]
