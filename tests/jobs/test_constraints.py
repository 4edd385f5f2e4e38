"""Each named constraint of the job tables, against a bad row written past the services."""

import pytest
from django.db import IntegrityError, transaction

from spendcap.models import Job, JobResult
from tests.jobs.helpers import submit


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("job_kind", {"kind": "mine"}),
        ("job_state", {"state": "lost", "stop_reason": "x", "finished_at": "2026-01-01T00:00Z"}),
        ("job_ends_with_reason", {"state": "succeeded"}),
        ("job_runs_on_lease", {"state": "running"}),
        ("job_once_per_key", {"idempotency_key": "same"}),
    ],
)
def test_a_bad_job(messages, name, bad):
    for _ in range(2):
        submit("fetch", urls=["http://127.0.0.1:1/"])
    with pytest.raises(IntegrityError, match=name), transaction.atomic():
        Job.objects.update(**bad)


def test_a_result_is_stored_once(messages):
    job = submit("fetch", urls=["http://127.0.0.1:1/"])
    with pytest.raises(IntegrityError, match="jobresult"), transaction.atomic():
        JobResult.objects.bulk_create([JobResult(job=job, index=0) for _ in range(2)])
