"""`python -m orchestrator.ui`, in a real browser."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.tracking.viewer import catch_up, check_port, first_page

# The browser must ask nothing of anyone but our server.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def server(workspace):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "orchestrator.ui", "--workspace", workspace, "--port", str(port)]
    process = psutil.Popen(command, cwd=Path(__file__).parents[1], stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 300
        while not (addresses := listening(process)):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.3)
        assert addresses == {("127.0.0.1", port)}
        yield f"http://127.0.0.1:{port}"
    finally:
        for each in [*process.children(recursive=True), process]:
            each.kill()


def listening(process):
    family = {process.pid, *(child.pid for child in process.children(recursive=True))}
    return {
        tuple(each.laddr)
        for each in psutil.net_connections()
        if each.pid in family and each.status == "LISTEN"
    }


@contextmanager
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["--headless", "--disable-gpu", "--window-size=1500,1000", *QUIET]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def wait_for(driver, *texts):
    WebDriverWait(driver, 90).until(
        lambda _: all(text in driver.execute_script("return document.body.textContent") for text in texts)
    )


@pytest.fixture
def result(toy_data, workspace):
    small = {"heads.hidden": 16, "heads.steps": 30}
    return Sweep(
        "dsen", data=toy_data, frozen=True, trials=4, seeds=1, set=small, workspace=workspace, local=True
    ).run()


@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromedriver")
def test_runs_can_be_compared_in_a_browser(result):
    client = MlflowClient(result.tracking_uri)
    experiment = client.get_experiment_by_name(result.study).experiment_id
    trials = [run.info.run_id for run in client.search_runs([experiment], "tags.round = 'heads'")]
    (final,) = client.search_runs([experiment], "tags.kind = 'final'")
    with server(result.workspace) as address, browser() as driver:
        driver.get(address + first_page(Store(result.workspace)))
        wait_for(driver, "dsen_toy standard")
        driver.get(f"{address}/#/compare-runs?runs={trials}&experiments={[experiment]}".replace("'", '"'))
        wait_for(driver, "Parallel Coordinates", "standard heads 3", "λ1", "λ2", "α", "τ", "val/H")
        driver.get(f"{address}/#/experiments/{experiment}/runs/{final.info.run_id}/artifacts")
        wait_for(driver, "figures", "tables", "settings.json", "model")


def test_the_workspace_alone_rebuilds_the_runs(result, new_workspace):
    copy = new_workspace("copy")
    shutil.copytree(result.workspace, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("mlflow*"))
    for _ in range(2):
        catch_up(Store(copy), pytest.fail)
    client = MlflowClient(f"sqlite:///{copy}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(result.study).experiment_id])
    assert (len(runs), {run.info.status for run in runs}) == (1 + 4 + 4 + 1, {"FINISHED"})


def test_a_wrong_workspace_or_a_busy_port_is_named(tmp_path):
    with pytest.raises(UserError, match="is not a workspace"):
        catch_up(Store(tmp_path), pytest.fail)
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="Pick another"):
        check_port(busy.getsockname()[1])
