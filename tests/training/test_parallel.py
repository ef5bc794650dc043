"""The arithmetic of sharing a batch, in two real gloo processes."""

import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import load_file
from timm.layers import BatchNormAct2d
from torch import nn

from orchestrator.training.backbone import TrainableBackbone
from orchestrator.training.checkpoint import serialise
from orchestrator.training.parallel import average_gradients, world_size


def one_step(frozen_batch_norm):
    """An odd batch, encoded twice, with a loss that mixes samples across workers."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), BatchNormAct2d(4), nn.Conv2d(4, 5, 3), nn.Tanh(), nn.BatchNorm2d(5),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(),
    )  # fmt: skip
    encoder, head = TrainableBackbone(network, frozen_batch_norm=frozen_batch_norm).train(), nn.Linear(5, 7)
    images = torch.randn(7, 3, 8, 8) + torch.arange(7.0).view(-1, 1, 1, 1)
    features = encoder(images)
    mixed = features + features.roll(1, 0) + encoder(images + images.roll(1, 0))
    F.cross_entropy(head(mixed), torch.arange(7)).backward()
    if world_size() > 1:
        average_gradients(list(head.parameters()))
    both = nn.ModuleList([encoder, head])
    found = {**both.state_dict(), **{f"d {name}": each.grad for name, each in both.named_parameters()}}
    return {f"{frozen_batch_norm} {name}": each for name, each in found.items()}


def test_two_workers_compute_what_one_does(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"}
    workers = [
        subprocess.Popen([sys.executable, __file__, str(n), tmp_path], env=environment) for n in (0, 1)
    ]
    assert [worker.wait(300) for worker in workers] == [0, 0]
    alone = one_step(False) | one_step(True)
    assert alone["False 0.network.1.running_mean"].any()
    assert not alone["True 0.network.1.running_mean"].any()
    for rank in (0, 1):
        torch.testing.assert_close(load_file(tmp_path / str(rank)), alone, rtol=1e-3, atol=1e-5)


if __name__ == "__main__":
    _, rank, folder = sys.argv
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=int(rank), world_size=2)
    Path(folder, rank).write_bytes(serialise(one_step(False) | one_step(True)))
    dist.destroy_process_group()
