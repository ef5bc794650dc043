"""Checking that torch can use a GPU, before anything relies on it."""

import os
import socket
import subprocess
import warnings
from functools import cache

import torch

from orchestrator.core.errors import UserError

# By the major version of CUDA that torch was built with.
OLDEST_DRIVER = {12: 525, 13: 580}
OLDEST_CAPABILITY_OF_CUDA_13, NEWEST_CAPABILITY_OF_CU126 = 7.5, 9.0
SECONDS_TO_ANSWER = 30


def machine_has_gpu() -> bool:
    """Whether there is a GPU that the user has not hidden, even one that torch cannot use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):  # the last is SLURM's
        return False
    return torch.cuda.device_count() > 0 or bool(_ask_driver("name")) or _driver_is_half_updated()


def gpus_to_offer() -> int:
    """For a cluster's node. A GPU that torch cannot use counts too, so that its worker names the cause."""
    return max(torch.cuda.device_count(), 1) if machine_has_gpu() else 0


def count_gpus() -> int:
    """This machine's GPUs, or a UserError if CUDA cannot start on them.

    Where it can, the kernel is left to the workers, since a process that runs one holds GPU memory for good.
    """
    if not machine_has_gpu():
        return 0
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            working_gpu()  # which raises, with the cause
    return torch.cuda.device_count()


def working_gpu() -> torch.device:
    """This process's GPU, once a small kernel has run on it. Otherwise a UserError says what to install."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own advice would come before ours
            return _run_kernel()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        raise UserError(
            f"torch {torch.__version__} cannot use the GPU of {socket.gethostname()}. {_diagnosis(error)}\n"
            "To train on the CPU instead, set CUDA_VISIBLE_DEVICES= (empty) where the sweep or Ray starts."
        ) from None


def _run_kernel() -> torch.device:
    device = torch.device("cuda", torch.cuda.current_device())
    torch.ones(8, device=device).sum().item()
    return device


@cache
def _run_nvidia_smi(field: str) -> tuple[bool, str]:
    """Whether it succeeded, and its first line. It needs no CUDA in torch."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        ran = subprocess.run(command, capture_output=True, text=True, check=False, timeout=SECONDS_TO_ANSWER)
    except (OSError, subprocess.TimeoutExpired):
        return False, ""
    return ran.returncode == 0, ran.stdout.strip().partition("\n")[0]


def _ask_driver(field: str) -> str:
    """What NVIDIA's driver says of the first GPU, or "" if there is none."""
    succeeded, line = _run_nvidia_smi(field)
    return line if succeeded else ""


def _driver_is_half_updated() -> bool:
    return "version mismatch" in _run_nvidia_smi("name")[1]


def driver_version() -> str:
    return _ask_driver("driver_version")


def _number(text: str) -> float | None:
    """The first two parts of a version. Old drivers do not know every field."""
    try:
        return float(".".join(text.split(".")[:2]))
    except ValueError:
        return None


def _diagnosis(error: Exception) -> str:
    name, driver = _ask_driver("name"), _number(driver_version())
    capability = _number(_ask_driver("compute_cap"))
    said = f"It says: {str(error).strip().partition(os.linesep)[0]}"
    if _driver_is_half_updated():
        return "NVIDIA's driver was updated, but the old one is still loaded. Restart the machine."
    if not name or driver is None:
        return f"nvidia-smi finds no GPU there either, so check NVIDIA's driver. {said}"
    card_is_old = capability is not None and capability < OLDEST_CAPABILITY_OF_CUDA_13
    card_is_new = capability is not None and capability > NEWEST_CAPABILITY_OF_CU126
    build, cuda = ("cu130", 13)
    if card_is_old or (driver < OLDEST_DRIVER[13] and not card_is_new):
        build, cuda = ("cu126", 12)
    remedy = f"Install the {build} build of torch and torchvision"
    if driver < OLDEST_DRIVER[cuda]:
        remedy = f"Update the driver to {OLDEST_DRIVER[cuda]} or later, and use the {build} build of torch"

    if torch.version.cuda is None:
        return f"This build has no CUDA, and the machine has a {name}. {remedy}."
    built_for = torch.version.cuda
    needed = OLDEST_DRIVER.get(int(built_for.split(".")[0]), 0)
    if driver < needed:
        return f"Its CUDA {built_for} needs driver {needed}, and the {name} has {driver_version()}. {remedy}."
    if "no kernel image" in str(error):
        return f"It has no kernels for the {name}, of compute capability {capability}. {remedy}."
    return f"The driver is new enough, so the {name} may be full, reserved or not visible. {said}"
