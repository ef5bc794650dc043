"""The first stage of every method: any timm network, or a tiny built-in one."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.hashing import file_digest
from orchestrator.training.stages import Extractor

TINY = "tiny"


class Backbone(Extractor):
    """`name` is a timm model with its pretrained tag. `weights` is a local file to load in their place."""

    name: str = "resnet50.tv_in1k"
    weights: str | None = None

    @field_validator("weights")
    @classmethod
    def _absolute(cls, weights: str | None) -> str | None:
        return weights and str(Path(weights).expanduser().absolute())

    def identity(self) -> dict[str, Any]:
        if self.weights is None:
            return self.settings()
        file = Path(self.weights)
        if not file.is_file():
            raise UserError(f"backbone.weights: there is no file {file}")
        return {**self.settings(), "weights": _weights_digest(file, file.stat().st_mtime_ns)}

    def width(self) -> int:
        return _width(self)

    def describe(self) -> str:
        origin = f" from {Path(self.weights).name}" if self.weights else ", untrained" * (self.name == TINY)
        return f"{self.name}{origin} at {self.image_size} px"

    def network(self, *, pretrained: bool) -> nn.Module:
        if self.name == TINY:
            body, mean, std = _tiny(), (0.5,) * 3, (0.5,) * 3
        else:
            body = self._timm(download=pretrained and self.weights is None)
            config: Any = body.pretrained_cfg
            mean, std = config["mean"], config["std"]
        if pretrained and self.weights:
            self._load_file(body)
        return nn.Sequential(Normalise(mean, std), body)

    def _timm(self, *, download: bool) -> nn.Module:
        import timm

        if not timm.is_model(self.name):
            raise unknown("backbone", self.name, [TINY, *timm.list_pretrained(), *timm.list_models()])
        try:
            config = timm.get_pretrained_cfg(self.name)
        except RuntimeError:
            raise unknown(
                "backbone", self.name, timm.list_pretrained(self.name.split(".")[0] + ".*")
            ) from None
        size = {"img_size": self.image_size} if config and config.fixed_input_size else {}
        try:
            return timm.create_model(self.name, pretrained=download, num_classes=0, **size)
        except Exception as error:
            if not download:
                raise
            raise UserError(
                f"Cannot get the pretrained weights of {self.name} ({error}). Fetch them from "
                "huggingface.co/timm on another machine, and add --set backbone.weights=FILE."
            ) from None

    def _load_file(self, body: nn.Module) -> None:
        """Tensors only: a .pth file goes through torch's restricted loader, which runs no code."""
        from safetensors.torch import load_file

        assert self.weights
        state: Any
        try:
            if self.weights.lower().endswith(".safetensors"):
                state = load_file(self.weights)
            else:
                state = torch.load(self.weights, map_location="cpu", weights_only=True)
            state = state.get("state_dict", state.get("model", state))
            state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
            missing, spare = body.load_state_dict(state, strict=False)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"{self.weights} does not hold weights for {self.name}: {cause}") from None
        classifier = getattr(body, "pretrained_cfg", {}).get("classifier") or ()
        if wrong := missing + [name for name in spare if not name.startswith(classifier)]:
            raise UserError(
                f"{self.weights} does not fit {self.name}: {len(wrong)} tensors are missing or spare, "
                f"such as {wrong[0]}. Name its architecture with --set backbone.name=..."
            )


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def _tiny() -> nn.Module:
    """Useful even untrained, because it keeps a coarse map of where each filter fires."""
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32)]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        # With zero mean, a filter is blind to blank paper.
        convolution.weight.data -= convolution.weight.data.mean((1, 2, 3), keepdim=True)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d((4, 4)), nn.Flatten())


@cache
def _weights_digest(file: Path, modified: int) -> str:
    return file_digest(file)


@cache
def _width(backbone: Backbone) -> int:
    with torch.random.fork_rng([]), torch.no_grad():
        network = backbone.network(pretrained=False).eval()
        try:
            return network(torch.zeros(1, 3, backbone.image_size, backbone.image_size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"{backbone.name} cannot take {backbone.image_size} px images: {error}") from None
