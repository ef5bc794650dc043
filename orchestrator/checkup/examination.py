"""The whole check of a machine or cluster, in the order in which its parts depend on each other."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orchestrator.checkup.agreement import compare_paths
from orchestrator.checkup.nodes import differences, examine_node
from orchestrator.cluster.choice import choose_compute
from orchestrator.core.options import Options
from orchestrator.core.provenance import software
from orchestrator.core.store import Store
from orchestrator.display.console import plain_console


def examine(options: Options) -> list[str]:
    """Print what is found as it comes, and give the problems. One that stops the check is a UserError."""
    store = Store(options.workspace)
    store.create()
    log = store.local_folder / "logs" / f"doctor-{time.strftime('%Y%m%d-%H%M%S')}.log"
    # A stream of our own, since standard output goes to the log while Ray runs.
    with (
        os.fdopen(os.dup(1), "w", 1, errors="replace") as output,
        _scratch(store) as scratch,
        ExitStack() as ray,
    ):
        say = plain_console(file=output, force_jupyter=False).print
        compute = choose_compute(options, ray, log, [], say)
        hardware = compute.hardware()
        say(f"Checking {hardware}, at commit {software()['git.commit'][:10]}")
        nodes = compute.call_on_every_node(examine_node, say)
        for node in nodes:
            say(str(node))
        compute.check_workspace(store, hardware.for_features())
        say(f"Workspace {store}: every node that would run jobs can read and write it")
        workers = options.workers or (2 if hardware.gpus > 1 else 1)
        hardware.for_images(workers)  # refuses more than there can be
        findings = compare_paths(compute, scratch, workers, lambda line: say(str(line)))
    return differences(nodes) + [f"{each.title} went wrong." for each in findings if not each.is_fine]


@contextmanager
def _scratch(store: Store) -> Iterator[Store]:
    """A workspace inside the user's, so that jobs use the same storage and leave nothing in it."""
    name = f"probes/doctor-{uuid.uuid4().hex[:8]}"
    root, mark, query = (store.address, "", "") if store.is_local else store.address.partition("?")
    scratch = Store(f"{root.rstrip('/')}/{name}{mark}{query}")
    try:
        scratch.create()
        yield scratch
    finally:
        store.delete_folder(name)
        shutil.rmtree(scratch.local_folder, ignore_errors=True)  # the cache of a remote workspace
