"""Choosing where jobs run: this process, a private Ray or a cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

from orchestrator.cluster.compute import Compute, InProcess
from orchestrator.cluster.joined import OnCluster, cluster_address
from orchestrator.cluster.session import OnRay
from orchestrator.core.options import Options


def choose_compute(
    options: Options,
    stack: ExitStack,
    log: Path | None,
    user_modules: Sequence[ModuleType],
    on_status: Callable[[str], None],
) -> Compute:
    """Ray's output goes to `log`, if there is one, and a connection to Ray ends with `stack`."""
    if options.local or options.debug:
        return InProcess(options.workers, debug=options.debug)
    session = stack, log or Path(os.devnull), user_modules
    if address := cluster_address(options.address):
        return OnCluster(address, on_status, *session)
    return OnRay(*session)
