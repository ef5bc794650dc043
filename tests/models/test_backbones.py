import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file

from models.backbones import Backbone
from orchestrator.core.errors import UserError

NAME = "test_resnet"


@pytest.fixture(scope="module")
def weights():
    return timm.create_model(NAME).state_dict()


@pytest.mark.parametrize("file", ["plain.safetensors", "wrapped.pth"])
def test_a_local_file_gives_the_weights(tmp_path, weights, file):
    if file.endswith("pth"):
        torch.save(
            {"state_dict": {f"module.{name}": each for name, each in weights.items()}}, tmp_path / file
        )
    else:
        save_file(weights, tmp_path / file)
    network = Backbone(name=NAME, weights=str(tmp_path / file)).network(pretrained=True)
    assert torch.equal(network[1].state_dict()["conv1.0.weight"], weights["conv1.0.weight"])


def test_weights_are_known_by_content_and_not_by_path(tmp_path, weights):
    save_file(weights, tmp_path / "a.safetensors")
    shutil.copy(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    save_file({name: each + 1 for name, each in weights.items()}, tmp_path / "c.safetensors")
    a, b, c = (Backbone(name=NAME, weights=f"{tmp_path}/{each}.safetensors").identity() for each in "abc")
    assert a == b != c


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match=f"does not fit {NAME}"):
        Backbone(name=NAME, weights=str(tmp_path / "w.safetensors")).network(pretrained=True)


def test_a_pickled_object_is_refused(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "w.pth")
    with pytest.raises(UserError, match="does not hold weights"):
        Backbone(name=NAME, weights=str(tmp_path / "w.pth")).network(pretrained=True)


@pytest.mark.parametrize(("name", "hint"), [("resnet5o", "resnet50"), ("resnet50.tv_1k", "resnet50.tv_in1k")])
def test_a_misspelt_name_gets_suggestions(name, hint):
    with pytest.raises(UserError, match=f"Did you mean.*{hint}"):
        Backbone(name=name).width()


def test_a_transformer_takes_the_image_size():
    assert Backbone(name="test_vit", image_size=48).width() == 64
