import numpy as np
import pytest
import torch
from PIL import Image

from orchestrator.data import shards
from orchestrator.data.shards import ShardReader, Sizing, shard_files
from orchestrator.training.pixels import Pixels, ahead


class Ramps:
    """Red gives the row, green rises to the right, and every other image is upright."""

    def __len__(self):
        return 7

    def open(self, row, min_side=None):
        height, width = (60, 120) if row % 2 else (400, 40)
        image = np.zeros((height, width, 3), dtype=np.uint8)
        image[..., 0], image[..., 1] = row * 30, np.linspace(0, 255, width)
        return Image.fromarray(image)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def pixels(request, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 3)
    for name, content in shard_files(Ramps(), Sizing(20, squash=False)):
        (tmp_path / name).write_bytes(content)
    return Pixels(
        ShardReader(lambda names: [tmp_path / name for name in names]), 16, torch.device(request.param)
    )


def test_rows_come_back_across_shards(pixels):
    rows = np.array([6, 0, 3, 2])
    (images,) = ahead(pixels.centred, [rows], pixels.device)
    assert images.shape == (4, 3, 16, 16)
    assert images[:, 0].float().mean((1, 2)).tolist() == pytest.approx(rows * 30, abs=3)
    assert images[:, 1].float().mean((1, 2)).tolist() == pytest.approx([127] * 4, abs=8)


def test_the_short_side_is_kept_and_a_panorama_is_cut(pixels):
    assert [tuple(image.shape[1:]) for image in pixels._decode(np.array([0, 1]))] == [(60, 20), (20, 40)]


@pytest.mark.parametrize("augmentation", ["crop", "resized_crop"])
def test_augmentation_is_seeded_and_moves_and_mirrors(pixels, augmentation):
    rows = np.ones(40, dtype=int)
    images = pixels.augmented_share(rows, augmentation, [0, 1])
    assert torch.equal(images, pixels.augmented_share(rows, augmentation, [0, 1]))
    assert not torch.equal(images, pixels.augmented_share(rows, augmentation, [0, 2]))
    green = images[:, 1].float()
    assert 10 < (green[:, 0, 0] > green[:, 0, -1]).sum() < 30
    assert green.mean((1, 2)).std() > 20
