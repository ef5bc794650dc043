import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from orchestrator import Sweep
from orchestrator.core.store import Store
from tests.cluster.harness import AWS, Machine, free_port, is_listening, write_data


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("pictures") / "toy")


@pytest.fixture(scope="module")
def new_machine(tmp_path_factory, data, empty_database):
    machines = []

    def make():
        folder = tmp_path_factory.mktemp("machine")
        Store(folder / "workspace").create()
        shutil.copy(empty_database, folder / "workspace")
        # Not below pytest's folder, whose path is too long for Ray's sockets.
        machines.append(Machine(folder, Path(tempfile.mkdtemp(prefix="r")), data, folder / "workspace"))
        return machines[-1]

    yield make
    for machine in machines:
        machine.stop()
        shutil.rmtree(machine.temporary, ignore_errors=True)


@pytest.fixture
def machine(new_machine):
    machine = new_machine()
    yield machine
    machine.stop()


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, data, empty_database):
    """The folds' results of the study in own/, run with the given options and no fault."""

    def run(**options):
        workspace = tmp_path_factory.mktemp("unbroken")
        Store(workspace).create()
        shutil.copy(empty_database, workspace)
        study = Path(__file__).with_name("own") / "mine.py"
        return Sweep(study, data, workspace=workspace, local=True, **options).run().model_dump()

    return run


@pytest.fixture(scope="module")
def moto(new_machine):
    """A server that stands in for AWS. It says each request that it gets."""
    port = free_port()
    server = new_machine().start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port])
    server.until(lambda: is_listening(port))
    server.endpoint = f"127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**AWS, "AWS_ENDPOINT_URL": f"http://{server.endpoint}"}.items():
            patch.setenv(name, value)
        yield server
