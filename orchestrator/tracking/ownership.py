"""Telling a workspace's runs from those that other workspaces have put on the same tracking server."""

import uuid
from collections.abc import Sequence
from typing import Any

from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store
from orchestrator.tracking.contents import PARENT, milliseconds

OWNER = "workspace.id"  # a tag of each run that has no parent
ID_FILE = "tracking.json"


def workspace_id(store: Store) -> str:
    """The workspace's name on a server. It survives a move, which keeps the inode. A copy gets its own."""
    place = {"address": str(store), "inode": store.local_folder.stat().st_ino if store.is_local else None}
    stored = store.read_json(ID_FILE) or {}
    is_same = any(value is not None and stored.get(key) == value for key, value in place.items())
    identity = {"id": stored["id"] if is_same else uuid.uuid4().hex, **place}
    if identity != stored:
        store.write_json(ID_FILE, identity)
    return str(identity["id"])


def own_runs(client: Any, folder: StudyFolder, owner: str | None, runs: Sequence[Any]) -> list[Any]:
    """Those of a study's `runs` that bear the mark of the workspace `owner`, and their children.

    In a workspace's own database there is no `owner`, and every run is its own.
    """
    if owner is None:
        return list(runs)
    folds = {run.info.run_id: run for run in runs if run.data.tags["kind"] == "fold"}
    ours = {run.info.run_id for run in runs if run.data.tags.get(OWNER) == owner}
    unmarked = {run_id for run_id, run in folds.items() if OWNER not in run.data.tags}
    if unmarked:
        # Release 0.1.0 marked no fold. One is ours if a child of it ended when one of our records did.
        records = {(run.path, milliseconds(run.ended)) for run in folder.runs()}
        matching = [run for run in runs if (run.data.tags.get("record"), run.info.end_time) in records]
        for run_id in unmarked.intersection(map(_parent, matching)):
            ours.add(run_id)
            if folds[run_id].info.lifecycle_stage != "deleted":
                client.set_tag(run_id, OWNER, owner)
    return [run for run in runs if run.info.run_id in ours or _parent(run) in ours]


def _parent(run: Any) -> str | None:
    return run.data.tags.get(PARENT)
