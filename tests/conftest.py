import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from orchestrator.core.store import Store

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Or tests that run side by side would starve each other's workers.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data that ZSL_TEST_DATA names. Tests that need it skip without it."""
    folder = os.environ.get("ZSL_TEST_DATA")
    if not folder:
        pytest.skip("ZSL_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(file.parent)
        MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def new_workspace(tmp_path, empty_database):
    """Makes workspaces whose MLflow database is already migrated, which saves seconds a test."""

    def make(name="workspace"):
        Store(tmp_path / name).create()
        shutil.copy(empty_database, tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    from tests.toys import write_features

    return write_features(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture
def run_main(monkeypatch, capfd):
    """Runs a command's module in this process, and gives its exit status, output and errors."""

    def run(module, *arguments):
        monkeypatch.setattr("sys.argv", [module.__name__, *map(str, arguments)])
        monkeypatch.setattr("orchestrator.cli.command.signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            module.main()
        return ended.value.code, *capfd.readouterr()

    return run


@pytest.fixture(autouse=True)
def _no_figures_on_runs(request, monkeypatch):
    """Drawing them takes longer than a toy sweep does."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("orchestrator.tracking.attachments.write_files", lambda *_: None)


@pytest.fixture(autouse=True)
def findings(tmp_path_factory, monkeypatch):
    """Where this test's findings about data go. XDG_CACHE_HOME would hide the downloaded models too."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setattr("orchestrator.data.file_cache.cache_folder", lambda: folder)
    return folder / "findings"


@pytest.fixture
def remembering(monkeypatch):
    monkeypatch.setattr("orchestrator.data.file_cache.SECONDS_WORTH_KEEPING", 0)


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu:
        import torch

        for item in needing_gpu:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))
