"""A local run is invisible from the network, and credentials stay where they were typed."""

import ipaddress
import re

import pytest

from orchestrator.core.store import StorageError, Store, redact
from tests.cluster.harness import unshared

# A second interface with a default route that leads nowhere, since Ray would choose it if it could.
NETWORK = """
ip link set lo up
ip link add outside type veth peer name nowhere
ip address add 192.0.2.1/24 dev outside
ip link set outside up
ip link set nowhere up
ip route add default dev outside
exec "$@"
"""


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_local_run_with_ray_train_binds_and_contacts_loopback_only(machine):
    trace = machine.folder / "trace"
    isolated = [*unshared("--net", tools=["ip", "strace"]), "sh", "-ec", NETWORK, "sh"]
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        trace,
        "-e",
        "bind,connect,sendto,sendmsg,sendmmsg",
    ]

    machine.sweep("--workers", "2", before=[*isolated, *traced]).result()

    assert {event["rank"] for event in machine.watch.steps()} == {0, 1}
    calls = re.findall(r'(\w+)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _ in calls}
    assert {(call, address) for call, address in calls if not is_loopback(address)} == set()
    assert "port=htons(53)" not in trace.read_text()  # a name server on loopback would pass questions on


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:hush@bucket/runs", "s3://bucket/runs"),
        ("s3://key:hu/s+h@bucket/runs?region=x", "s3://bucket/runs?region=x"),
        ("postgresql://me:h'u?s@h@db:5432/mlflow", "postgresql://db:5432/mlflow"),
        ("at https://hush@server/api failed", "at https://server/api failed"),
        ("mysql://db/mlflow?user=me&password=hush&x=1", "mysql://db/mlflow?user=me&password=***&x=1"),
        ("s3://bucket/me@lab/runs", "s3://bucket/me@lab/runs"),
        ("sqlite:////home/me@lab/mlflow.db", "sqlite:////home/me@lab/mlflow.db"),
    ],
)
def test_redaction_takes_credentials_and_leaves_the_address(text, shown):
    assert redact(text) == shown


def test_an_address_that_cannot_be_parsed_is_not_repeated_with_its_password():
    with pytest.raises(StorageError, match="Cannot read") as error:
        Store("s3://key:hush hush@bucket/runs?endpoint_override=127.0.0.1:1").read("file")
    assert "hush" not in str(error.value)
