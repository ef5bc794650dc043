"""MLflow's view of workspaces that are moved, copied, damaged, or sent to another store."""

import os
import shutil
from collections import Counter

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.tracking.viewer import catch_up
from tests.toys import toy_study


@pytest.fixture
def run(toy_data):
    def run(workspace, seeds=1):
        return Sweep(toy_study(trials=0), toy_data, seeds=seeds, workspace=workspace, local=True).run()

    return run


@pytest.fixture
def server(new_workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{new_workspace('server')}/mlflow.db")
    return uri


def runs_at(uri, kind):
    client = MlflowClient(uri)
    return client.search_runs(
        [client.get_experiment_by_name("toy_toy").experiment_id], f"tags.kind = '{kind}'"
    )


def finals_with_models(uri):
    """Not through the client, which remembers where a run's files were when this process first asked."""
    places = [get_artifact_repository(run.info.artifact_uri) for run in runs_at(uri, "final")]
    return [bool(place.list_artifacts("model")) for place in places]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_moved_workspace_keeps_its_files(run, workspace, tmp_path):
    run(workspace)
    moved = workspace.rename(tmp_path / "new place 100%")
    assert finals_with_models(run(moved, seeds=2).tracking_uri) == [True, True]
    assert not workspace.exists()

    catch_up(Store(again := moved.rename(tmp_path / "again")), pytest.fail)
    assert finals_with_models(f"sqlite:///{again}/mlflow.db") == [True, True]


def test_a_copy_leaves_the_original_alone(run, workspace, tmp_path):
    run(workspace)
    before = contents(workspace)
    result = run(shutil.copytree(workspace, tmp_path / "copy"), seeds=2)
    assert finals_with_models(result.tracking_uri) == [True, True]
    assert contents(workspace) == before


def test_each_workspace_on_a_server_has_runs_of_its_own(run, server, tmp_path):
    run(tmp_path / "first")
    before = contents(tmp_path / "first")
    run(tmp_path / "second")
    run(shutil.copytree(tmp_path / "first", tmp_path / "copy"), seeds=2)
    assert contents(tmp_path / "first") == before
    run((tmp_path / "first").rename(tmp_path / "moved"))

    children = Counter(final.data.tags["mlflow.parentRunId"] for final in runs_at(server, "final"))
    assert sorted(children.values()) == [1, 1, 2]
    assert finals_with_models(server) == [True] * 4


def test_runs_that_bear_no_workspaces_mark_are_taken_only_by_their_own(run, server, tmp_path):
    run(tmp_path / "first")
    (fold,) = runs_at(server, "fold")
    MlflowClient(server).delete_tag(fold.info.run_id, "workspace.id")
    (tmp_path / "first/tracking.json").unlink()

    run(tmp_path / "second")
    assert len(runs_at(server, "fold")) == 2
    run(tmp_path / "first")
    assert (len(runs_at(server, "fold")), len(runs_at(server, "final"))) == (2, 2)


@pytest.mark.parametrize("form", ["file://{}", "file:{}", "{}"])
def test_a_folder_of_runs_is_logged_to(run, workspace, tmp_path, monkeypatch, form):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := form.format(tmp_path / "mlruns"))
    run(workspace)
    assert finals_with_models(uri) == [True]


@pytest.mark.parametrize("uri", ["htp://localhost:5000", "localhost:5000"])
def test_an_address_that_mlflow_cannot_use_is_refused_before_training(run, workspace, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"):
        run(workspace)
    assert not (workspace / "artifacts").exists()


def test_python_hears_warnings(run, workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    with pytest.warns(UserWarning, match="is behind"):
        run(workspace)


@pytest.mark.filterwarnings("ignore:.*was damaged")
@pytest.mark.parametrize("share_left", [None, 0, 0.5])
def test_a_damaged_or_deleted_database_is_rebuilt(run, workspace, share_left):
    run(workspace)
    database = workspace / "mlflow.db"
    if share_left is None:
        database.unlink()
    else:
        os.truncate(database, int(database.stat().st_size * share_left))
    uri = run(workspace).tracking_uri
    assert database.exists()
    assert finals_with_models(uri) == [True]
