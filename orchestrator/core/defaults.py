"""Defaults that commands share. Reading them loads nothing heavy."""

import os

STALL_MINUTES = 120.0  # without a step or a batch, after which a job is given up


def default_workspace() -> str:
    return os.environ.get("ZSL_WORKSPACE") or "runs"
