"""Ray's private names are where ray_internals.py expects them, and no other file uses any."""

import ast
import importlib
import inspect
import re
import sys
import tomllib
from pathlib import Path

import pytest
import ray
from packaging.requirements import Requirement

from orchestrator import Sweep
from orchestrator.cluster import ray_internals
from orchestrator.core.errors import UserError
from tests.cluster.harness import ROOT
from tests.toys import toy_study

PRODUCT = [
    file for name in ("orchestrator", "models", "search_spaces") for file in (ROOT / name).rglob("*.py")
]
PRIVATE = re.compile(r"ray\.(.*\.)?_(?!_)|ray\.(core|train\.v2|state|worker|ray_constants)\b")


def names_in(source):
    """The dotted names that the source imports or uses."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Call):
            yield from (f"{ast.unparse(node.func)}.{keyword.arg}" for keyword in node.keywords)


def test_one_file_alone_uses_private_names_and_none_uses_mocks():
    names = {file: list(names_in(file.read_text())) for file in PRODUCT}
    assert {file.name for file in PRODUCT if any(map(PRIVATE.match, names[file]))} == {"ray_internals.py"}
    assert not [file for file in PRODUCT if any(name.startswith("unittest") for name in names[file])]


def test_only_the_tested_release_of_ray_is_allowed():
    needs = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (allowed,) = [need.specifier for need in needs if need.name == "ray"]
    major, minor = map(int, ray.__version__.split(".")[:2])
    nearby = [f"{major}.{minor - 1}.0", ray.__version__, f"{major}.{minor + 1}.0"]
    assert list(allowed.filter(nearby)) == [ray.__version__]


@pytest.mark.parametrize(
    ("reader", "use"),
    [
        ("ray._private.worker", "if ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        ("ray._private.worker", "ray._private.utils.set_sigterm_handler("),
        ("ray._private.node", "ray._private.utils.set_sigterm_handler("),
        ("ray._private.worker", "ray._private.utils.get_entrypoint_name()"),
        ("ray._private.services", "if not ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray._private.node", "process_info = ray._private.services.start_api_server("),
        ("ray.tune.tune", "experiment_interrupted_event = _setup_signal_catching()"),
        ("ray._private.worker", 'kwargs.pop("_node_ip_address", None)'),
        ("ray.train.v2.api.data_parallel_trainer", "= PlacementGroupCleanerCallback()"),
    ],
)
def test_ray_looks_up_a_replaced_name_where_we_replace_it(reader, use):
    assert use in inspect.getsource(importlib.import_module(reader))


def test_rays_compiled_part_reads_the_switch_for_its_signal_handler():
    assert b"RAY_DISABLE_FAILURE_SIGNAL_HANDLER" in Path(ray._raylet.__file__).read_bytes()


@pytest.mark.parametrize(
    ("change", "module"),
    [
        (ray_internals.init_without_side_effects, "ray._private.utils"),
        (ray_internals.init_without_side_effects, "ray._private.ray_constants"),
        (lambda: ray_internals.init_unseen(on_loopback=True), "ray._private.services"),
        (ray_internals.tune_without_signals, "ray.tune.tune"),
        (ray_internals.train_without_cleaner, "ray.train.v2.api.data_parallel_trainer"),
    ],
)
def test_replaced_names_exist_and_are_put_back(change, module):
    names = vars(importlib.import_module(module))
    before = dict(names)
    with change():
        assert names != before and names.keys() == before.keys()
    assert names == before


def test_a_new_token_is_read_only_after_the_old_one_is_forgotten(monkeypatch):
    def token_in_use():
        return str(ray._raylet.AuthenticationTokenLoader.instance().get_raw_token())

    try:
        monkeypatch.setenv("RAY_AUTH_TOKEN", "first")
        ray_internals.forget_token()
        assert token_in_use() == "first"
        monkeypatch.setenv("RAY_AUTH_TOKEN", "second")
        assert token_in_use() == "first"
        ray_internals.forget_token()
        assert token_in_use() == "second"
    finally:
        ray_internals.forget_token()


def test_the_address_that_ray_start_notes_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    assert ray_internals.started_cluster_address() is None
    ray._private.utils.write_ray_address("127.0.0.1:6379")
    assert ray_internals.started_cluster_address() == "127.0.0.1:6379"


def test_the_head_has_the_resource_that_we_look_for():
    assert ray._common.constants.HEAD_NODE_RESOURCE_NAME == ray_internals.HEAD_RESOURCE


def test_a_workspace_where_ray_unpacks_a_working_dir_is_refused(tmp_path, toy_data, monkeypatch):
    from ray._private.runtime_env.working_dir import WorkingDirPlugin

    resources = tmp_path / ray._private.ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME
    unpacked = WorkingDirPlugin(str(resources), None)._get_directory_on_node("gcs://_ray_pkg_0.zip")
    unpacked.mkdir()
    monkeypatch.chdir(unpacked)
    with pytest.raises(UserError, match="--working-dir, which Ray deletes"):
        Sweep(toy_study(), toy_data, workspace="runs", local=True).run()


GROUPS = """
from contextlib import ExitStack
from pathlib import Path
import ray
from orchestrator.cluster.ray_internals import placement_groups
from orchestrator.cluster.session import OnRay
from tests.cluster.harness import wait_for

def reserve():
    return ray.util.placement_group([{"memory": 1 << 20}])

def ids(**which):
    return {group.id for group in placement_groups(**which)}

@ray.remote
class Owner:
    def reserve(self):
        return reserve()

with ExitStack() as stack:
    OnRay(stack, Path("log")).start()
    owner = Owner.remote()
    drivers, actors = reserve(), ray.get(owner.reserve.remote())
    assert ids() == {drivers.id, actors.id}
    assert ids(only_of_dead_actors=True) == set()
    ray.kill(owner)
    assert wait_for(lambda: ids(only_of_dead_actors=True), 60) == {actors.id}
    ray.util.remove_placement_group(actors)
    assert ids() == {drivers.id}
"""


@pytest.mark.slow
def test_the_placement_groups_of_dead_actors_are_told_from_the_others(machine):
    assert machine.start([sys.executable, "-c", GROUPS]).ended() == ""


def test_a_finished_study_does_not_import_ray(machine, toy_data):
    code = (
        "import sys; from orchestrator import Sweep; from tests.toys import toy_study\n"
        "for local in (True, False):\n"
        "    Sweep(toy_study(), sys.argv[1], workspace=sys.argv[2], local=local).run()\n"
        "assert 'ray' not in sys.modules"
    )
    machine.start([sys.executable, "-c", code, toy_data, machine.workspace]).ended()
