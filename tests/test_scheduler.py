"""Requests for one result that differ in what they keep."""

from dataclasses import replace

import pytest

from orchestrator import Sweep
from orchestrator.core.artifacts import WEIGHTS, open_artifact
from orchestrator.runner.jobs import JobKind
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.worker import run_pack
from orchestrator.search.resolving import resolve
from orchestrator.training.device import default_device
from tests.toys import toy_study


@pytest.mark.parametrize(("keeps", "runs"), [((True, False), 1), ((False, True), 2)])
def test_a_trial_never_replaces_weights_that_another_study_needs(toy_data, workspace, keeps, runs):
    design = resolve(Sweep(toy_study(), toy_data, workspace=workspace))
    job = design.trial_job(design.folds[0], design.rounds[0], {})
    scheduler = Scheduler(design.store, [design.keys])
    requests, count = [replace(job, keep_weights=keep) for keep in keeps], 0
    while not all(results := [scheduler.result(each) for each in requests]):
        pack = scheduler.take(JobKind.FEATURES, limit=8)
        count += len(pack)
        scheduler.finish(pack, run_pack(design.store, pack, default_device()))
    assert [result.state for result in results] == ["complete", "complete"]
    assert WEIGHTS in open_artifact(design.store, job.key).files
    assert count == runs
