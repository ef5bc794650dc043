"""How often a job may lose its worker."""

import pytest

from orchestrator import Sweep
from orchestrator.cluster import compute
from orchestrator.runner.jobs import JobKind, JobResult
from orchestrator.runner.scheduler import Scheduler
from orchestrator.search.resolving import resolve
from tests.toys import toy_study


@pytest.mark.parametrize(
    ("state", "advances", "attempts"), [("lost", False, 3), ("lost", True, 9), ("evicted", False, 9)]
)
def test_only_crashes_at_one_place_use_up_a_jobs_retries(toy_data, workspace, state, advances, attempts):
    design = resolve(Sweep(toy_study(), toy_data, workspace=workspace))
    job = design.final_job(design.folds[0], {}, 0)
    scheduler = Scheduler(design.store, [design.keys])
    assert scheduler.result(job) is None

    count = 0
    while count < 9 and (pack := scheduler.take(JobKind.FEATURES, limit=1)):
        count += 1
        design.store.write_json(f"progress/{job.key}.json", count / 10 if advances else 0.1)
        scheduler.finish(pack, [JobResult(state, error="gone")])
    assert count == attempts
    result = scheduler.result(job)
    assert (result and result.state) == ("failed" if attempts == 3 else None)


def test_what_a_pack_finished_before_it_died_is_not_run_again(toy_data, workspace, monkeypatch):
    ran, run_pack = [], compute.run_pack

    def dying(store, jobs, device, **_):
        ran.extend(job.key for job in jobs)
        return [JobResult("lost", error="killed") for _ in run_pack(store, jobs, device)]

    monkeypatch.setattr(compute, "run_pack", dying)
    result = Sweep(toy_study(), data=toy_data, workspace=workspace, local=True).run()
    assert (result.trials["failed"], len(ran), len(set(ran))) == (0, 6, 6)


@pytest.mark.slow
def test_a_trial_that_kills_its_worker_fails_with_the_reason_that_ray_gives(machine):
    sweep = machine.sweep("--frozen", "--trials", "2", "--set", "fit.fault=crash")
    assert sweep.result()["trials"] == {"complete": 1, "failed": 1, "pruned": 0}
    (record,) = machine.workspace.glob("studies/*/*/runs/*/fit-*/1.told.json")
    assert "its worker process has died" in record.read_text()
