"""Zero-shot learning experiments on Ray, Optuna and MLflow. Start with `from orchestrator import Sweep`."""

from importlib import import_module
from typing import Any

__all__ = ["Sweep"]


def __getattr__(name: str) -> Any:
    # On demand, so that commands can print their help without loading torch.
    if name == "Sweep":
        return import_module("orchestrator.api").Sweep
    raise AttributeError(name)
