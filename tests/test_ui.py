"""`python -m orchestrator.ui`, in a real browser."""

import io
import shutil
import socket

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image
from selenium.webdriver.support.wait import WebDriverWait

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.viewer import catch_up, check_port
from tests.tracking.browsing import browser, choose_axes, server, wait_for
from tests.tracking.reading import folder_of, mlflow_runs, runs_with


@pytest.fixture
def result(toy_data, workspace):
    small = {"heads.hidden": 16, "heads.steps": 30}
    return Sweep(
        "dsen", data=toy_data, frozen=True, trials=4, seeds=1, set=small, workspace=workspace, local=True
    ).run()


@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromedriver")
def test_the_ui_gives_a_true_picture(result):
    folder, fold = folder_of(result), result.folds["standard"]
    trials = [run for run in folder.runs() if run.kind == "trial"]
    unscored = [
        trials[0].model_copy(update={"number": number, "state": state, "metrics": {}, "threshold": None})
        for number, state in [(8, "failed"), (9, "running")]
    ]
    (final,) = runs_with(result, kind="final")
    with server(result.workspace) as address, browser() as driver:
        Mirror(folder, result.tracking_uri, pytest.fail).log(unscored)
        driver.get(address)
        wait_for(driver, "standard ·", "Assistant")
        driver.execute_script("localStorage.setItem('mlflow.assistant.panelOpen_v1', 'false')")

        def visit(page):
            driver.get("about:blank")
            driver.get(page)

        visit(address)
        wait_for(
            driver,
            *(str(value)[:5] for value in (result.test["H"], fold.params["heads.λ1"], fold.params["gate.τ"])),
        )
        visit(address.replace("=results", "=trials"))
        wait_for(driver, "★ heads", "★ gate")

        def compare(runs):
            query = f"runs={[run.info.run_id for run in runs]}&experiments={[final.info.experiment_id]}"
            visit(f"{address.partition('#')[0]}#/compare-runs?{query}".replace("'", '"'))
            return choose_axes(driver, ["λ1", "α", "τ"], ["val/H"])

        axes = compare(mlflow_runs(result)[1])
        lines = {line for line in zip(*axes.values(), strict=True) if None not in line}
        assert lines == {
            (run.settings["heads.λ1"], run.settings["heads.α"], run.threshold, run.metrics["H"])
            for run in trials
        }
        WebDriverWait(driver, 30).until(lambda _: coloured_pixels(driver) > 100)
        # A run with a NaN on any axis has no line at all.
        compare([final, *runs_with(result, state="failed"), *runs_with(result, state="running")])
        assert coloured_pixels(driver) == 0

        visit(f"{address.partition('?')[0]}/{final.info.run_id}/artifacts")
        wait_for(driver, "figures", "tables", "settings.json", "model")


def coloured_pixels(driver):
    """In the parallel coordinates, where only the runs' lines are not grey."""
    image = Image.open(io.BytesIO(driver.find_element("css selector", ".pcp-plot").screenshot_as_png))
    return int((np.ptp(np.asarray(image.convert("RGB")), axis=2) > 30).sum())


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
