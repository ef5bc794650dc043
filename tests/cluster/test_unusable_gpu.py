"""A worker that is given a GPU which torch cannot use ends the sweep, and never trains on its CPU."""

import pytest
import torch

from orchestrator import Sweep
from orchestrator.cluster.resources import Node
from orchestrator.core.errors import UserError

CPU = torch.device("cpu")
SMALL = {"backbone.name": "tiny", "backbone.image_size": 16, "encoder.batch_size": 8}


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("frozen", [True, False], ids=["Tune", "Train"])
def test_a_worker_that_cannot_use_its_gpu_says_so(data, workspace, monkeypatch, frozen):
    """Ray is told of a GPU that is not there, and the plan is made as if on a sound node."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("orchestrator.cluster.session.this_machine", lambda: Node(1, 1))
    monkeypatch.setattr("orchestrator.cluster.session.OnRay.call", lambda _, timing, __: timing(CPU))
    sweep = Sweep("spnet", data, frozen=frozen, set=SMALL, trials=0, seeds=1, workspace=workspace)
    with pytest.raises(UserError, match="cannot use the GPU of") as raised:
        sweep.run()
    assert raised.value.exit_status == 2
    assert not list(workspace.glob("artifacts/encoder-*"))
