"""Defaults that commands share. Reading them loads nothing heavy."""

import os


def default_workspace() -> str:
    return os.environ.get("ZSL_WORKSPACE") or "runs"
