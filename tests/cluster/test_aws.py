"""cluster.yaml and its stack, through Ray's own launcher code and a mock of AWS."""

import tomllib

import boto3
import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters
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


def test_the_stack_and_the_launch_file_give_a_closed_cluster_of_spot_gpus(moto, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # for the key pair that Ray makes
    monkeypatch.chdir(ROOT)
    stack = boto3.resource("cloudformation").create_stack(
        StackName="zsl",
        TemplateBody=(ROOT / "docs/clusters/aws-stack.yaml").read_text(),
        Parameters=[{"ParameterKey": "SshRange", "ParameterValue": SSH_RANGE}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.outputs}
    text = (ROOT / "cluster.yaml").read_text()
    text = text.replace("YOUR-BUCKET", outputs["Bucket"]).replace("sg-YOUR-GROUP", outputs["SecurityGroup"])
    assert "YOUR-" not in text

    config = _bootstrap_config(yaml.safe_load(text), no_config_cache=True)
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
