"""Training on the demo's images."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from orchestrator import Sweep
from orchestrator.cluster import compute
from orchestrator.cluster.resources import Node
from orchestrator.core.artifacts import BACKBONE_WEIGHTS, open_artifact
from orchestrator.core.errors import UserError
from orchestrator.core.records import StudyFolder
from orchestrator.core.space import log_uniform
from orchestrator.core.store import Store
from orchestrator.core.study import Round, Situation
from orchestrator.runner.jobs import ExtractJob
from search_spaces.dsen import dsen

SMALL = {"heads.hidden": 64, "heads.steps": 60, "finetune.lr": 1e-3, "finetune.lambda2": 1}
BUDGET = {"folds": ["sans"], "trials": 0, "image_trials": 0, "seeds": 1}


def final_artifact(result, stage):
    store = Store(result.workspace)
    (final,) = [run for run in StudyFolder(store, result.study, result.version).runs() if run.kind == "final"]
    return open_artifact(store, final.artifacts[stage])


def test_fine_tuning_beats_the_frozen_backbone_whose_features_are_shared(workspace, monkeypatch):
    options = {**BUDGET, "workspace": workspace, "local": True}
    tuned = Sweep("dsen_demo", set={**SMALL, "finetune.epochs": 3}, **options).run()
    jobs, run_pack = [], compute.run_pack
    monkeypatch.setattr(
        compute,
        "run_pack",
        lambda s, pack, device, **more: jobs.extend(pack) or run_pack(s, pack, device, **more),
    )
    frozen = Sweep("dsen_demo", frozen=True, set={"heads.hidden": 64, "heads.steps": 60}, **options).run()
    assert tuned.folds["sans"].val["H"] > frozen.folds["sans"].val["H"] + 5
    assert not jobs  # its whole chain is a prefix of the other's
    assert Sweep("eszsl_demo", **options).run().test["ZSL"] > 30  # chance is 5
    assert jobs
    assert not any(isinstance(job, ExtractJob) for job in jobs)


def test_hours_of_images_without_a_gpu_need_a_yes(workspace, monkeypatch):
    monkeypatch.setattr(compute, "this_machine", lambda: Node(1, 0))
    with pytest.raises(UserError, match=r"hours without a GPU.*--frozen.*--yes"):
        Sweep("dsen_demo", set={"finetune.epochs": 1e6}, workspace=workspace, local=True).run()
    assert not (workspace / "artifacts").exists()


def test_workers_that_can_never_be_had_are_refused_at_once(workspace):
    with pytest.raises(UserError, match="--workers 9999 needs 9999"):
        Sweep("dsen_demo", workers=9999, workspace=workspace).run()


def test_two_workers_under_ray_train_match_one(new_workspace):
    """On GPUs this runs over NCCL."""
    if torch.cuda.device_count() == 1:
        pytest.skip("two workers need two GPUs, or none")
    exact = {f"{stage}.precision": "float32" for stage in ("backbone", "heads", "finetune")}
    settings = {
        **SMALL,
        **exact,
        "finetune.epochs": 0.1,
        "finetune.lr": 1e-4,
        "finetune.augmentation": "crop",
    }
    one = Sweep("dsen_demo", set=settings, workspace=new_workspace("one"), local=True, **BUDGET).run()
    two = Sweep("dsen_demo", set=settings, workspace=new_workspace("two"), workers=2, **BUDGET).run()
    alone, shared = final_artifact(one, "finetune"), final_artifact(two, "finetune")
    assert shared.info["hardware"].startswith("2 x")
    weights = load_file(shared.path(BACKBONE_WEIGHTS))
    assert weights["1.2.num_batches_tracked"] > 5
    torch.testing.assert_close(weights, load_file(alone.path(BACKBONE_WEIGHTS)), rtol=1e-3, atol=2e-5)
    assert np.mean(alone.predictions().unseen == shared.predictions().unseen) > 0.99


@pytest.mark.gpu
def test_the_demo_fine_tunes_through_ray_train_on_one_gpu(workspace):
    result = Sweep("dsen_demo", set=SMALL, workspace=workspace, workers=1, **BUDGET).run()
    assert torch.cuda.get_device_name() in final_artifact(result, "finetune").info["hardware"]
    assert result.test["ZSL"] > 40


@pytest.mark.slow
def test_a_pruned_trial_under_ray_train_does_not_stall_the_next(workspace):
    study = dsen(Situation("demo")).fix({"heads.hidden": 64, "heads.steps": 60, "finetune.epochs": 3})
    method = study.method.with_params({"finetune.lr": 1e-3})
    starts = [{"finetune.lr": lr} for lr in (1.1e-3, 1.2e-3, 1e-9, 3e-3)]
    rounds = [Round("finetune", {"finetune.lr": log_uniform(1e-9, 1)}, window=1, starts=starts)]
    study = replace(study, method=method, rounds=rounds, dataset="demo")
    result = Sweep(study, workspace=workspace, workers=2, **{**BUDGET, "image_trials": 5}).run()
    runs = StudyFolder(Store(workspace), result.study, result.version).runs()
    assert [run.state for run in runs if run.round == "finetune"][3:] == ["pruned", "complete"]
