import shutil
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from orchestrator import Sweep
from orchestrator.core.store import Store
from orchestrator.search import study as running
from tests.reports.stored import FOLDS, HOSTILE_STUDY, study, write_data


@contextmanager
def untracked():
    """Reports never read MLflow, and logging to it would take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "Tracker", MagicMock())
        yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Never change it: take `store`, which is a copy."""
    root = tmp_path_factory.mktemp("reports")
    data = write_data(root / "toy")

    def sweep(what, store, **options):
        with untracked():
            return Sweep(
                what, data=data, workspace=str(store), local=True, **{"folds": FOLDS, **options}
            ).run()

    store = Store(root / "workspace")
    results = {
        "s2v": sweep(study("s2v"), store),
        "dsen": sweep(study("dsen", steps=20), store),
        "hostile": sweep(study(HOSTILE_STUDY, chained=True), store, folds=FOLDS[:1], trials=4),
    }
    return SimpleNamespace(store=store, results=results, sweep=sweep)


@pytest.fixture
def store(finished, tmp_path):
    return Store(shutil.copytree(finished.store.address, tmp_path / "copy"))
