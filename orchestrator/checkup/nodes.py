"""What each node has: its libraries, and GPUs that work."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from orchestrator.core.provenance import software
from orchestrator.training.device import has_bfloat16
from orchestrator.training.gpu_check import driver_version, working_gpu

# Jobs travel between nodes as pickles, and their results should not depend on where they ran.
MUST_AGREE = ("python", "ray", "torch", "torchvision", "timm")


@dataclass(frozen=True)
class NodeFacts:
    name: str
    versions: dict[str, str]
    gpus: list[str]

    def __str__(self) -> str:
        versions = ", ".join(f"{library} {version}" for library, version in self.versions.items())
        return "\n  ".join([f"Node {self.name}: {versions}", *(self.gpus or ["no GPU"])])


def examine_node(gpus: int) -> NodeFacts:
    """Runs a kernel on each GPU. One that torch cannot use is a UserError."""
    versions = {
        name.removeprefix("version."): value
        for name, value in software().items()
        if name.startswith("version.")
    }
    if gpus:
        working_gpu()  # first, since choosing among GPUs needs a CUDA that works
        versions |= {"CUDA": str(torch.version.cuda), "driver": driver_version() or "unknown"}
    return NodeFacts(socket.gethostname(), versions, [_examine_gpu(index) for index in range(gpus)])


def _examine_gpu(index: int) -> str:
    with torch.cuda.device(index):
        device = working_gpu()
    free, total = torch.cuda.mem_get_info(device)
    precision = "bfloat16" if has_bfloat16(device) else "float16"
    name = torch.cuda.get_device_name(device)
    return f"GPU {index}: {name}, {precision}, {free / 2**30:.1f} of {total / 2**30:.1f} GiB free"


def differences(nodes: Sequence[NodeFacts]) -> list[str]:
    """A sentence for each library of which the nodes have different releases. Builds may differ."""
    found = []
    for library in MUST_AGREE:
        releases = {_release(library, node.versions.get(library, "none")): node.name for node in nodes}
        if len(releases) > 1:
            listed = ", ".join(f"{release} on {name}" for release, name in releases.items())
            found.append(f"The nodes differ in {library}: {listed}.")
    return found


def _release(library: str, version: str) -> str:
    return ".".join(version.split(".")[:2]) if library == "python" else version.partition("+")[0]
