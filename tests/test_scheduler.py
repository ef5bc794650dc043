"""Requests for one result that differ in what they keep."""

from dataclasses import replace

import pytest

from orchestrator import Sweep
from orchestrator.core.artifacts import WEIGHTS, open_artifact
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.worker import run_pack
from orchestrator.training.device import default_device
from tests.toys import toy_study


@pytest.mark.parametrize(("keeps", "runs"), [((True, False), 1), ((False, True), 2)])
def test_a_trial_never_replaces_weights_that_another_study_needs(toy_data, workspace, keeps, runs):
    design = Sweep(toy_study(), toy_data, workspace=workspace).design()
    job = design.trial_job(design.folds[0], design.rounds[0], {})
    scheduler = Scheduler(design.store, [design.keys], lambda _: None, lambda _: None)
    tickets = [scheduler.tasks.start(scheduler.obtain(replace(job, keep_weights=keep))) for keep in keeps]
    scheduler.tasks.advance()

    count = 0
    while pack := scheduler.take(on_images=False, limit=8):
        count += len(pack)
        scheduler.finish(pack, run_pack(design.store, [entry.job for entry in pack], default_device()))
    assert [ticket.value.state for ticket in tickets] == ["complete", "complete"]
    assert WEIGHTS in open_artifact(design.store, job.key).files
    assert count == runs
