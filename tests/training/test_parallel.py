"""The arithmetic of sharing a batch, in two real gloo processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import load_file
from timm.layers import BatchNormAct2d
from torch import nn

from orchestrator.training import loop, scaling
from orchestrator.training.backbone import TrainableBackbone
from orchestrator.training.checkpoint import serialise
from orchestrator.training.parallel import average_gradients, is_leader, share_statistics, world_size
from tests.training.test_fallbacks import Critic, losses, trained


def one_step(frozen_batch_norm, device):
    """An odd batch, encoded twice, with a loss that mixes samples across workers."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), BatchNormAct2d(4), nn.Conv2d(4, 5, 3), nn.Tanh(), nn.BatchNorm2d(5),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(),
    )  # fmt: skip
    encoder = TrainableBackbone(network.to(device), frozen_batch_norm=frozen_batch_norm).train()
    head = nn.Linear(5, 7).to(device)
    images = (torch.randn(7, 3, 8, 8) + torch.arange(7.0).view(-1, 1, 1, 1)).to(device)
    features = encoder(images)
    mixed = features + features.roll(1, 0) + encoder(images + images.roll(1, 0))
    F.cross_entropy(head(mixed), torch.arange(7, device=device)).backward()
    if world_size() > 1:
        average_gradients(list(head.parameters()))
    both = nn.ModuleList([encoder, head])
    found = {**both.state_dict(), **{f"d {name}": each.grad for name, each in both.named_parameters()}}
    return {f"{frozen_batch_norm} {name}": each for name, each in found.items()}


def both_steps(device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return one_step(False, device) | one_step(True, device)


def short_of_memory(device):
    """From a scale that overflows. Only the first worker needs float16, and only the second lacks room."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("orchestrator.training.device.has_bfloat16", lambda device: False)
        patch.setattr(loop, "needs_float16", lambda device: is_leader())
        patch.setattr(loop, "free_memory", lambda device: 1 << 40 if is_leader() else 0)
        patch.setattr(scaling, "FIRST_SCALE", 2.0**19)
        training = trained(Critic(steps=10), device)
    assert training.encoder.recomputes == (world_size() > 1)
    scales = [each["scale"] for each in training._scaling.state()["scales"]]
    return {
        **training.modules.state_dict(),
        "losses": torch.tensor(losses(training)),
        "scales": torch.tensor(scales),
    }


def in_two_workers(work, device, folder):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, __file__, work.__name__, device, folder]
    workers = [subprocess.Popen([*command, str(rank)], env=environment) for rank in (0, 1)]
    try:
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [load_file(folder / str(rank), device) for rank in (0, 1)]


# On a GPU the two share it, through gloo and torch's SyncBatchNorm.
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_two_workers_compute_what_one_does(tmp_path, device):
    alone = both_steps(device)
    assert alone["False 0.network.1.running_mean"].any()
    assert not alone["True 0.network.1.running_mean"].any()
    for found in in_two_workers(both_steps, device, tmp_path):
        torch.testing.assert_close(found, alone, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_two_workers_skip_steps_and_recompute_together(tmp_path, device):
    first, second = in_two_workers(short_of_memory, device, tmp_path)
    torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-4)
    assert first["scales"].min() < 2.0**19
    assert first["2.network.0.layer1.0.bn1.num_batches_tracked"] == 30
    torch.testing.assert_close(first["losses"].cpu(), short_of_memory(device)["losses"], rtol=0, atol=0.1)


def test_on_gpus_torchs_batch_norm_takes_over_with_the_same_weights_and_activation():
    network, images = (
        nn.Sequential(BatchNormAct2d(3), nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)),
        torch.randn(4, 3, 2, 2),
    )
    names, expected = list(network.state_dict()), network(images)
    shared = share_statistics(network, torch.device("cuda"))
    assert isinstance(shared[0], nn.SyncBatchNorm)
    assert isinstance(shared[2], nn.SyncBatchNorm)
    assert list(shared.state_dict()) == names
    torch.testing.assert_close(shared(images), expected)


if __name__ == "__main__":
    _, work, device, folder, rank = sys.argv
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=int(rank), world_size=2)
    Path(folder, rank).write_bytes(serialise(globals()[work](device)))
    dist.destroy_process_group()
