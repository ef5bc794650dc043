"""A GPU that torch cannot use. A script stands in for nvidia-smi."""

import pytest
import torch

from orchestrator import sweep
from orchestrator.core.errors import UserError
from orchestrator.training import gpu_check
from orchestrator.training.device import assigned_device, default_device, device_for_predicting

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
NO_KERNELS = torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device")
NO_CUDA = AssertionError("Torch not compiled with CUDA enabled")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(script, cuda="13.0", error=OLD_DRIVER):
        def run_kernel():
            raise error

        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(gpu_check, "_run_kernel", run_kernel)
        gpu_check._run_nvidia_smi.cache_clear()

    yield install
    gpu_check._run_nvidia_smi.cache_clear()


def card(name, driver, capability):
    return f"case $1 in *=name) echo {name};; *=driver_version) echo {driver};; *) echo {capability};; esac"


T4 = card("Tesla T4", "550.54.15", "7.5")


@pytest.mark.parametrize(
    ("script", "cuda", "error", "advice"),
    [
        (
            T4,
            "13.0",
            OLD_DRIVER,
            r"needs driver 580, and the Tesla T4 has 550.54.15. Install the cu126 build",
        ),
        (card("V100", "580.1", "7.0"), "13.0", NO_KERNELS, "no kernels for the V100.* Install the cu126"),
        (card("B200", "580.1", "10.0"), "12.6", NO_KERNELS, "no kernels for the B200.* Install the cu130"),
        (card("B200", "570.1", "10.0"), "13.0", OLD_DRIVER, "Update the driver to 580 or later.* cu130"),
        (card("K80", "470.1", "N/A"), "13.0", OLD_DRIVER, "Update the driver to 525 or later.* cu126"),
        (card("H100", "580.1", "9.0"), None, NO_CUDA, "This build has no CUDA.* H100. Install the cu130"),
        (card("H100", "580.1", "9.0"), "13.0", RuntimeError("out of memory"), "may be full.* out of memory"),
        (
            "echo Failed to initialize NVML: Driver/library version mismatch; exit 18",
            "13.0",
            OLD_DRIVER,
            "Restart",
        ),
    ],
)
def test_the_cause_and_the_remedy_are_named(machine, script, cuda, error, advice):
    machine(script, cuda, error)
    with pytest.raises(UserError, match=advice):
        default_device()


@pytest.mark.parametrize("flags", [[], ["--local"], ["--plan"]])
def test_a_sweep_stops_before_it_trains_on_the_cpu(machine, run_main, toy_data, workspace, flags):
    machine(T4)
    status, _, said = run_main(
        sweep, "--study", "eszsl", "--data", toy_data, "--workspace", workspace, *flags
    )
    assert status == 2
    assert "cu126" in said
    assert "CUDA_VISIBLE_DEVICES=" in said
    assert not (workspace / "artifacts").exists()


def test_the_cpu_is_used_if_it_is_chosen_and_for_predicting(machine, monkeypatch):
    machine(T4)
    assert device_for_predicting().type == assigned_device(0).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert default_device().type == "cpu"


def test_a_machine_with_only_the_drivers_tools_has_no_gpu_unless_it_was_given_one(machine):
    machine("echo No devices were found; exit 6")
    assert default_device().type == "cpu"
    with pytest.raises(UserError, match="finds no GPU there either"):
        assigned_device(1)


@pytest.mark.gpu
def test_a_working_gpu_passes():
    assert default_device().type == assigned_device(1).type == "cuda"
