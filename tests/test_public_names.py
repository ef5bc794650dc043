"""`from orchestrator import ...`, and the page that describes it."""

import ast
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import orchestrator

ROOT = Path(__file__).parents[1]


def run_python(code, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_reference_describes_exactly_the_public_names():
    tables = re.findall(
        r"^\| Name \|.*?\n\n|^\| Name \|.*", (ROOT / "docs/python.md").read_text(), re.M | re.S
    )
    first_cells = re.findall(r"^\|(.*?)\|", "".join(tables), re.M)
    assert sorted(re.findall(r"`(\w+)`", "".join(first_cells))) == sorted(orchestrator.__all__)


def test_editors_and_python_find_the_same_objects():
    tree = ast.parse(Path(orchestrator.__file__).read_text())
    for_editors = next(node for node in tree.body if isinstance(node, ast.If)).body
    homes = {alias.name: statement.module for statement in for_editors for alias in statement.names}
    assert set(homes) == set(orchestrator.__all__) <= set(dir(orchestrator))
    for name, module in homes.items():
        assert getattr(orchestrator, name) is getattr(import_module(module), name)
    with pytest.raises(AttributeError, match="has no attribute 'Swep'"):
        orchestrator.Swep  # noqa: B018


def test_importing_the_package_loads_nothing_else(tmp_path):
    loaded = run_python(
        "import sys, orchestrator; dir(orchestrator); print(*sys.modules)", tmp_path
    ).stdout.split()
    assert [name for name in loaded if name.startswith("orchestrator")] == ["orchestrator"]
    assert not {"torch", "numpy", "pydantic", "pandas"} & set(loaded)


def test_the_users_own_models_folder_does_not_hide_ours(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/__init__.py").touch()
    done = run_python("from orchestrator import Offset; print(Offset().γ)", tmp_path)
    assert done.stdout == "0.0\n", done.stderr
    too_late = run_python("import models; from orchestrator import Offset", tmp_path)
    assert "hides zsl-orchestrator's package 'models'. Rename yours." in too_late.stderr
