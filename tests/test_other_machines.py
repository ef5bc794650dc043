"""Commands in surroundings that are not a developer's laptop."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.cluster.session import OnRay
from orchestrator.core.errors import UserError

ROOT = Path(__file__).parents[1]
COMMAND = "from orchestrator.cli.command import *; import socket\ndef action():\n    {}\nrun_command(action)"


def into_closed_pipe(*arguments, stream="stdout"):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    with os.fdopen(writer):
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, text=True, **streams)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", COMMAND.format("print('row' * 100_000)")],
        ["-m", "orchestrator.sweep", "--list"],
        ["-m", "orchestrator.predict", "--help"],
    ],
    ids=["long", "short", "help"],
)
def test_a_closed_pipe_ends_a_command_quietly(arguments):
    done = into_closed_pipe(*arguments)
    assert done.stderr == ""
    assert done.returncode in (0, 141)


def test_an_error_that_nobody_reads_keeps_its_exit_status():
    assert into_closed_pipe("-c", COMMAND.format("raise UserError('no')"), stream="stderr").returncode == 2


def test_a_broken_connection_is_not_taken_for_a_closed_pipe():
    code = COMMAND.format("ours, theirs = socket.socketpair(); theirs.close(); ours.send(b'x')")
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 1
    assert "BrokenPipeError" in done.stderr


def test_a_temporary_folder_that_ray_cannot_use_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "file"))
    with pytest.raises(UserError, match="Set RAY_TMPDIR"), ExitStack() as stack:
        OnRay(stack, tmp_path / "log").start()


TWO_RAYS = """
import os, subprocess, sys
from contextlib import ExitStack
from pathlib import Path
import ray
from orchestrator.cluster.session import OnRay

CLIENT = "import sys; from ray._raylet import GcsClient; GcsClient(sys.argv[1])"

for _ in range(2):
    with ExitStack() as stack:
        OnRay(stack, Path("log")).start()
        context = ray.get_runtime_context()
        assert "working_dir" not in context.runtime_env
        assert ray.get(ray.remote(lambda: sys.executable).remote()) == sys.executable
        client = [sys.executable, "-c", CLIENT, context.gcs_address]
        assert subprocess.run(client).returncode == 0
        stranger = subprocess.run(client, env=os.environ | {"RAY_AUTH_TOKEN": "other"}, capture_output=True)
        assert b"token" in stranger.stderr.lower() and stranger.returncode, stranger.stderr
assert "RAY_AUTH_TOKEN" not in os.environ
"""


@pytest.mark.slow
def test_ray_starts_under_uv_with_no_home_and_a_long_temporary_folder(tmp_path):
    deep = tmp_path / ("scratch/" * 12)
    deep.mkdir(parents=True)
    (tmp_path / "file").touch()
    (tmp_path / "driver.py").write_text(TWO_RAYS)
    # Ray looks for an ancestor whose command line starts with `uv run`.
    (tmp_path / "run").write_text(f'"{sys.executable}" driver.py\nexit $?')
    own = {"HOME": str(tmp_path / "file/home"), "TMPDIR": str(deep), "PYTHONPATH": str(ROOT)}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    options = {"cwd": tmp_path, "env": inherited | own, "text": True, "capture_output": True}
    done = subprocess.run(["uv", "run"], executable="/bin/sh", timeout=600, **options)
    assert done.returncode == 0, done.stderr
    assert len(list(deep.glob("ray/session_2*/logs"))) == 2
