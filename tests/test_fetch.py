"""Fetching weights on a machine with a network, for one without. The hub is a server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest
import timm
import torch
from safetensors.torch import load_file, save

from orchestrator import sweep
from orchestrator.core.errors import UserError
from orchestrator.data.own.names import embed_names
from tests.cluster.harness import ROOT, free_port

NAME, COMMIT = "test_resnet.r160_in1k", "c" * 40


class _Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(200 if self.path.endswith("/model.safetensors") else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(self.server.weights).hexdigest())
        self.send_header("Content-Length", str(len(self.server.weights)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.weights)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    server = HTTPServer(("127.0.0.1", 0), _Hub)
    server.requests, server.weights = [], save(timm.create_model(NAME).state_dict())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_after_fetch_a_sweep_does_not_ask_the_hub_for_its_weights(hub, tmp_path, workspace):
    def command(*flags, port=hub.server_port, status=0):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": f"http://127.0.0.1:{port}"}
        env |= {"no_proxy": "127.0.0.1", "PYTHONPATH": str(ROOT)}
        study = ["--study", "eszsl_demo", "--set", f"backbone.name={NAME}", "backbone.image_size=32"]
        rest = ["--trials", "0", "--seeds", "1", "--workspace", workspace, "--json", *flags]
        ended = subprocess.run(
            [sys.executable, "-m", "orchestrator.sweep", *study, *rest],
            env=env,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == status, ended.stderr
        return ended

    before = set(workspace.rglob("*"))
    (file,) = json.loads(command("--fetch").stdout)["fetched"].values()
    assert file == f"{tmp_path}/hf/hub/models--timm--{NAME}/snapshots/{COMMIT}/model.safetensors"
    assert set(workspace.rglob("*")) == before

    (tmp_path / "hf").rename(tmp_path / "aside")
    refusal = command("--local", port=free_port(), status=2).stderr
    assert NAME in refusal and "with --fetch" in refusal

    (tmp_path / "aside").rename(tmp_path / "hf")
    hub.requests.clear()
    command("--local")
    assert [path for path in hub.requests if NAME in path] == []
    (stored,) = workspace.glob("artifacts/backbone-*/*/encoder.safetensors")
    assert torch.equal(load_file(stored)["1.conv1.0.weight"], load_file(file)["conv1.0.weight"])


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the extra `text`")
def test_a_text_model_that_is_out_of_reach_names_fetch(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match=r"(?s)nobody/nothing.*cannot be reached.*--fetch"):
        embed_names(["zebra"], "nobody/nothing")


def test_fetch_and_plan_exclude_each_other(run_main):
    status, _, errors = run_main(sweep, "--study", "demo", "--fetch", "--plan")
    assert (status, "not allowed with" in errors) == (2, True)
