"""Whole studies with bfloat16, graphs, packs and a compiled backbone, against eager float32."""

import warnings

import pytest
import torch
from torch._dynamo.utils import counters

from orchestrator import Sweep
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from orchestrator.search.resolving import draft
from orchestrator.training.device import has_bfloat16

ON_FEATURES = {"frozen": True, "trials": 4, "seeds": 3}
ON_IMAGES = {"trials": 0, "image_trials": 0, "seeds": 1}
TUNING = {"finetune.epochs": 3, "finetune.lr": 1e-3, "finetune.λ2": 1}
STUDIES = {
    "dsen": ("dsen", ON_FEATURES, {"heads.hidden": 64, "heads.steps": 90}),
    "cocoa": ("cocoa", {**ON_FEATURES, "trials": 0}, {"generator.hidden": 64}),
    "fine-tuned dsen": ("dsen", ON_IMAGES, {"heads.hidden": 64, "heads.steps": 60, **TUNING}),
    "cumix": ("cumix", ON_IMAGES, {"encoder.steps": 40}),
}


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def hardware(request):
    if request.param == "cpu" and torch.cuda.is_available():
        pytest.skip("the GPU would do the work")
    if request.param == "cpu" and not has_bfloat16(torch.device("cpu")):
        pytest.skip("this CPU has no bfloat16")


def losses(result):
    """The first seed's, at every report of every stage."""
    runs = StudyFolder(Store(result.workspace), result.study, result.version).runs()
    curves = next(run.curves for run in runs if run.kind == "final")
    return {
        (stage, key, report["step"]): value
        for stage, curve in curves.items()
        for report in curve
        for key, value in report.items()
        if key.startswith("loss/")
    }


@pytest.mark.parametrize("case", STUDIES)
def test_the_fast_path_learns_what_plain_float32_does(hardware, case, new_workspace, monkeypatch):
    name, budget, settings = STUDIES[case]
    options = {**budget, "folds": ["sans"], "local": True}
    sweep = Sweep(f"{name}_demo", set=settings, workspace=new_workspace("fast"), **options)
    torch.compiler.reset()
    counters.clear()
    with monkeypatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*cannot be (captured|compiled)")
        patch.setattr("orchestrator.runner.worker._StageRun._compiling_pays", lambda *_: True)
        fast = sweep.run()
    assert (counters["stats"]["unique_graphs"] > 0) == (budget is ON_IMAGES)

    for title, stage in draft(sweep).method.stages.items():
        settings = settings | ({f"{title}.precision": "float32"} if hasattr(stage, "precision") else {})
        settings = settings | ({f"{title}.capture": False} if hasattr(stage, "capture") else {})
    monkeypatch.setattr("orchestrator.cluster.resources.TRIALS_A_GPU", 1)
    plain = Sweep(f"{name}_demo", set=settings, workspace=new_workspace("plain"), **options).run()
    assert plain.test["ZSL"] > 25  # chance is 5
    noise = max((plain.seed_interval["ZSL"] or 0) / 2, 5)  # about two standard errors over three seeds
    assert fast.test["ZSL"] == pytest.approx(plain.test["ZSL"], abs=noise)
    assert losses(fast) == pytest.approx(losses(plain), rel=0.1, abs=0.05)
