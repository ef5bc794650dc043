"""Choosing where jobs run: this process, a private Ray, the nodes of a SLURM job or a cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType

from orchestrator.cluster import ray_internals
from orchestrator.cluster.compute import Compute
from orchestrator.cluster.joined import OnCluster, cluster_address, join_cluster
from orchestrator.cluster.session import OnRay
from orchestrator.cluster.slurm import needs_srun, start_on_nodes
from orchestrator.cluster.slurm_signals import job_environment, saving_before_stop
from orchestrator.core.allocation import is_in_job
from orchestrator.core.errors import UserError
from orchestrator.core.options import Options
from orchestrator.core.store import Store


def choose_compute(
    options: Options,
    stack: ExitStack,
    log: Path | None,
    user_modules: Sequence[ModuleType],
    on_status: Callable[[str], None],
) -> Compute:
    """Ray's output goes to `log`, if there is one, and a connection to Ray ends with `stack`."""
    _refuse_temporary_workspace(Store(options.workspace))
    in_process, log = options.local or options.debug, log or Path(os.devnull)
    if not in_process and (address := cluster_address(options.address)):
        return OnCluster(partial(join_cluster, stack, address), on_status, stack, log, user_modules)
    if is_in_job():
        stack.enter_context(saving_before_stop(stack.enter_context(job_environment())))
    if in_process:
        return Compute(debug=options.debug)
    if not (options.address or os.environ.get("RAY_ADDRESS")) and needs_srun():  # "local" asks for this node
        return OnCluster(partial(start_on_nodes, stack, log, on_status), on_status, stack, log, user_modules)
    return OnRay(stack, log, user_modules)


def _refuse_temporary_workspace(store: Store) -> None:
    if store.is_local and ray_internals.is_deleted_with_job(Path(store.address)):
        raise UserError(
            f"The workspace {store} is in Ray's copy of the job's --working-dir, which Ray deletes.\n"
            "Give --workspace the absolute path of a folder that all nodes share, or an s3:// address."
        )
