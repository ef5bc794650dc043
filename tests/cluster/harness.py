"""Sweeps as real processes, with a home and a temporary folder of their own."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.toys import write_features

ROOT = Path(__file__).parents[2]
PATIENCE = 600  # seconds; only a failing test waits this long
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def unshared(*kinds, tools=()):
    """The start of a command that runs in new namespaces. Skips the test where they cannot be made."""
    for tool in ("unshare", *tools):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    command = ["unshare", *["--map-root-user"] * (os.geteuid() != 0), *kinds]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("cannot make namespaces here")
    return command


def write_data(folder):
    """Features, and images that show them."""
    write_features(folder, classes=12, each=10, width=27)
    for row, values in enumerate(np.load(folder / "features.npy")):
        pixels = (128 + 20 * values).clip(0, 255).astype(np.uint8).reshape(3, 3, 3)
        Image.fromarray(pixels).resize((18, 18)).save(folder / f"row{row}.png")
    samples = folder / "samples.csv"
    samples.write_text(
        samples.read_text().replace(",class0", ".png,class0").replace(",class1", ".png,class1")
    )
    return folder


def files_holding(secret, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file for file in files if secret.encode() in file.read_bytes()]


def mlflow_runs(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return client.search_runs(
        [each.experiment_id for each in client.search_experiments()], max_results=10_000
    )


def assert_logged_once(uri, count):
    """`count` trials and seeds, and their fold."""
    runs = mlflow_runs(uri)
    assert len({run.data.tags["record"] for run in runs}) == len(runs) == count + 1
    assert {run.info.status for run in runs} == {"FINISHED"}


class Watch:
    """The other end of own/watching.py."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def hold(self, job):
        """From the `job`-th on, jobs stop just past their middle."""
        (self.folder / f"hold-{job}").touch()

    def pause(self, step):
        """Every job waits in this step until the returned file is gone."""
        (file := self.folder / f"pause-{step}").touch()
        return file

    def held(self):
        return [json.loads(text) for file in self.folder.glob("held-*") if (text := file.read_text())]

    def release(self):
        for file in [*self.folder.glob("hold-*"), *self.folder.glob("held-*")]:
            file.unlink()

    def steps(self):
        file = self.folder / "steps"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


class Machine:
    """Whatever it starts works in its folder, which is how those processes are told from all others."""

    def __init__(self, folder, temporary, data, workspace):
        self.folder, self.temporary, self.data, self.workspace = folder, temporary, data, workspace
        self.home, self.cwd = folder / "home", folder / "cwd"
        self.home.mkdir(parents=True)
        self.cwd.mkdir()
        self.study = shutil.copytree(Path(__file__).with_name("own"), folder / "own") / "mine.py"
        self.watch = Watch(folder / "watch")
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "AWS_", "XDG_", "ZSL_"))
        }
        own = {"HOME": str(self.home), "RAY_TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)}
        self.env = {**inherited, **own, **AWS, "CUDA_VISIBLE_DEVICES": ""}
        self.env["RAY_worker_niceness"] = "0"  # or tests that run beside this one would starve its workers
        self._count = 0

    @property
    def database(self):
        return f"sqlite:///{self.workspace}/mlflow.db"

    def start(self, command, **env):
        self._count += 1
        return Process(command, self.cwd, self.env | env, self.folder / f"process-{self._count}")

    def sweep(self, *flags, before=(), watched=True, **env):
        command = [sys.executable, "-m", "orchestrator.sweep", "--study", self.study, "--data", self.data]
        watch = ["--set", f"fit.watch={self.watch.folder}"] * watched
        return self.start([*before, *command, "--workspace", self.workspace, "--json", *watch, *flags], **env)

    def processes(self, title=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.cwd) and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self, sweep):
        """Ray's two idle agents follow a minute later, having tried to report the death."""
        sweep.kill()
        wait_for(lambda: set(self.processes()) <= set(self.processes("Agent")), 30)

    def stop(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()


class Process(subprocess.Popen):
    def __init__(self, command, cwd, env, stem):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            super().__init__(list(map(str, command)), cwd=cwd, env=env, start_new_session=True, **streams)

    @property
    def said(self):
        return self._err.read_text() + self._out.read_text()

    def until(self, condition):
        """Waits for something that must happen while the process runs."""

        def check():
            ended = self.poll() is not None
            value = condition()
            assert value or not ended, f"it ended first, with {self.returncode}:\n{self.said[-4000:]}"
            return value

        return wait_for(check)

    def ended(self, status=0):
        assert self.wait(PATIENCE) == status, f"exit status {self.returncode}:\n{self.said[-4000:]}"
        return self.said

    def result(self):
        self.ended()
        return json.loads(self._out.read_text())

    def refusal(self, status=2):
        said = self.ended(status)
        assert "Traceback" not in said, said
        return said
