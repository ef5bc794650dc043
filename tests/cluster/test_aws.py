"""cluster.yaml and its stack, through Ray's own launcher code and a mock of AWS."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import boto3
import botocore.session
import pytest
import yaml
from botocore.client import BaseClient
from botocore.validate import validate_parameters
from ray.autoscaler._private import commands
from ray.autoscaler._private.commands import _bootstrap_config
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler._private.util import prepare_config, validate_config

from orchestrator.cluster.resources import Node, autoscaled_workers
from tests.cluster.harness import ROOT

SSH_RANGE = "203.0.113.7/32"


@pytest.mark.parametrize("name", ["cluster.yaml", "docs/clusters/lab.yaml"])
def test_a_launch_file_fits_rays_schema_and_keeps_none_of_its_open_defaults(name):
    config = prepare_config(yaml.safe_load((ROOT / name).read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    for node in ("head", "worker"):
        (install,) = [command for command in config[f"{node}_setup_commands"] if "pip install" in command]
        assert "--constraint constraints.txt" in install
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        project["project"]["readme"],
    }
    assert needed | {"pyproject.toml", "constraints.txt"} <= set(config["file_mounts"].values())


@pytest.fixture(scope="module")
def outputs(moto):
    stack = boto3.resource("cloudformation").create_stack(
        StackName="zsl",
        TemplateBody=(ROOT / "docs/clusters/aws-stack.yaml").read_text(),
        Parameters=[{"ParameterKey": "SshRange", "ParameterValue": SSH_RANGE}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    return {output["OutputKey"]: output["OutputValue"] for output in stack.outputs}


@pytest.fixture
def config(outputs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # for the key pair that Ray makes
    monkeypatch.chdir(ROOT)
    text = (ROOT / "cluster.yaml").read_text()
    text = text.replace("YOUR-BUCKET", outputs["Bucket"]).replace("sg-YOUR-GROUP", outputs["SecurityGroup"])
    assert "YOUR-" not in text
    return _bootstrap_config(yaml.safe_load(text), no_config_cache=True)


def test_the_stack_and_the_launch_file_give_a_closed_cluster_of_spot_gpus(config):
    assert autoscaled_workers(config) == [Node(cpus=8, gpus=1)] * 4
    kinds = config["available_node_types"]
    assert kinds["gpu"]["min_workers"] == 0 and kinds["gpu"]["resources"]["memory"] > 0

    # Ray's schema lets any word pass under node_config, and so does the mock. AWS's own model does not.
    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    provider = _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)
    for name, kind in kinds.items():
        settings = {key: value for key, value in kind["node_config"].items() if key != "SubnetIds"}
        validate_parameters({**settings, "MinCount": 1, "MaxCount": 1}, request.input_shape)
        provider.create_node(kind["node_config"], {"kind": name}, 1)

    ec2 = boto3.resource("ec2")
    nodes = {
        provider.node_tags(node)["kind"]: ec2.Instance(node) for node in provider.non_terminated_nodes({})
    }
    assert (nodes["head"].instance_lifecycle, nodes["gpu"].instance_lifecycle) == (None, "spot")
    assert nodes["head"].iam_instance_profile["Arn"].endswith("/zsl-head")
    assert nodes["gpu"].iam_instance_profile["Arn"].endswith("/zsl-worker")
    groups = {group["GroupId"] for node in nodes.values() for group in node.security_groups}
    rules = [rule for group in groups for rule in ec2.SecurityGroup(group).ip_permissions]
    assert [(rule["FromPort"], each["CidrIp"]) for rule in rules for each in rule["IpRanges"]] == [
        (22, SSH_RANGE)
    ]
    assert not any(role.name.startswith("ray-") for role in boto3.resource("iam").roles.all())

    provider.terminate_nodes([node.id for node in nodes.values()])
    assert {ec2.Instance(node.id).state["Name"] for node in nodes.values()} == {"terminated"}


@pytest.mark.slow
def test_the_heads_role_allows_all_that_ending_the_workers_asks_for(config, tmp_path, monkeypatch):
    provider = _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)
    kinds = config["available_node_types"]
    (head,) = provider.create_node(kinds["head"]["node_config"], {"ray-node-type": "head"}, 1)
    provider.create_node(kinds["gpu"]["node_config"], {"ray-node-type": "worker"}, 1)
    assert kinds["head"]["node_config"]["InstanceInitiatedShutdownBehavior"] == "terminate"

    # The head's copy of the launch file names files in the head's home.
    _, heads_copy = commands._set_up_config_for_head_node(config, provider, False, False)
    for name in json.loads(Path(heads_copy.name).read_text())["file_mounts"]:
        Path(name).expanduser().mkdir(parents=True, exist_ok=True)
    asked, call = set(), BaseClient._make_api_call

    def record(client, operation, parameters):
        asked.add(f"{client.meta.service_model.service_name}:{operation}")
        return call(client, operation, parameters)

    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", record)
        patch.setattr(commands, "POLL_INTERVAL", 0)
        patch.setattr("tempfile.tempdir", str(tmp_path))  # where Ray keeps the file that it has resolved
        commands.teardown_cluster(heads_copy.name, True, True, None, False)  # ray down --yes --workers-only
    assert provider.non_terminated_nodes({}) == [head]
    provider.terminate_nodes([head])

    stack = yaml.load((ROOT / "docs/clusters/aws-stack.yaml").read_text(), yaml.BaseLoader)
    (policy,) = stack["Resources"]["HeadRole"]["Properties"]["Policies"]
    actions = [statement["Action"] for statement in policy["PolicyDocument"]["Statement"]]
    allowed = {action for each in actions for action in ([each] if isinstance(each, str) else each)}
    assert "ec2:TerminateInstances" in asked
    assert asked - allowed == set()


def test_shutting_down_keeps_the_log_and_ends_the_head_only_after_its_workers(machine, moto, outputs):
    """With stand-ins for the commands that end things. The first `ray down` fails."""
    (tools := machine.folder / "tools").mkdir()
    scripts = {
        "ray": 'echo "ray $1"; [ $1 = stop ] || [ -e slept ]',
        "sleep": ": > slept",
        "sudo": 'echo "sudo $1"',
        "python": f'exec {sys.executable} "$@"',
        "cut": f'exec {shutil.which("cut")} "$@"',
        "grep": f'exec {shutil.which("grep")} "$@"',
        "date": "echo now",
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (machine.cwd / "sweep.log").write_text("the scores")
    command = ["/bin/sh", ROOT / "docs/clusters/shut-down.sh", "sweep.log"]
    assert machine.start(command, PATH=str(tools)).ended(2).strip().endswith("nothing was shut down.")
    (machine.home / "ray_bootstrap_config.yaml").write_text(
        '{"provider": {"type": "aws"}}'
    )  # as `ray up` does
    said = machine.start(
        command,
        PATH=str(tools),
        ZSL_WORKSPACE=f"s3://{outputs['Bucket']}/runs",
        AWS_ENDPOINT_URL=f"http://{moto.endpoint}",
    ).ended()
    assert said.splitlines() == ["ray stop", "ray down", "ray down", "sudo shutdown"]
    kept = boto3.client("s3").get_object(Bucket=outputs["Bucket"], Key="logs/now.log")
    assert kept["Body"].read() == b"the scores"
