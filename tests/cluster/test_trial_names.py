"""What a Tune trial says about its jobs."""

from dataclasses import replace

import pytest

from orchestrator import Sweep
from orchestrator.cluster.trial import trial_name, trial_settings
from orchestrator.search.resolving import resolve
from tests.toys import toy_study


@pytest.fixture
def job(toy_data, workspace):
    study = resolve(Sweep(toy_study(), toy_data, workspace=workspace))
    return study.final_job(study.folds[0], {}, 0)


def test_one_job_is_named_with_its_stage_and_settings(job):
    params = {"linear.lr": 0.0123456, "linear.steps": 2000}
    jobs = [replace(job, title="toy seed 0", params=params)]
    assert trial_name(jobs) == "toy seed 0, linear (linear.lr=0.0123, linear.steps=2000)"
    assert trial_settings(jobs) == params


def test_a_pack_has_each_jobs_settings_under_its_title(job):
    jobs = [replace(job, title=f"toy linear {number}", params={"linear.lr": number}) for number in (1, 2)]
    assert trial_name(jobs) == "2 jobs: toy linear 1; toy linear 2"
    assert trial_settings(jobs) == {"toy linear 1": {"linear.lr": 1}, "toy linear 2": {"linear.lr": 2}}
