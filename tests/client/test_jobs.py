"""The client's job calls, against a real server and its worker."""

import asyncio

import pytest

from spendcap import InvalidError
from spendcap.client import labels
from tests.client.conftest import booked, on_the_real_server

pytestmark = on_the_real_server


def test_a_fetch_from_start_to_results(acme, wire, provider):
    urls = [f"{provider.url}/{page}" for page in "ab"]
    wire.faults.append("lose")
    with labels(run="7"):
        started = acme.start_job("fetch", urls=urls, total_bytes=10_000)
    job = acme.wait_for_job(started.id, timeout=90)
    assert (job.state, job.stop_reason, job.labels["run"]) == ("succeeded", "completed", "7")
    assert job.progress == {"done": 2, "total": 2}
    assert job.spent == booked(acme)
    assert sorted((page["url"], page["status"]) for page in acme.job_results(job.id)) == [
        (url, 200) for url in urls
    ]
    assert acme.jobs() == [job]  # The lost answer's retry started no second job.


def test_waiting_can_time_out_and_a_job_can_be_cancelled(acme, wire, slug, provider):
    async def main():
        tenant = wire.async_client().tenant(slug)
        job = await tenant.start_job("fetch", urls=[f"{provider.url}/{n}" for n in range(50)])
        with pytest.raises(TimeoutError, match=job.id):
            await tenant.wait_for_job(job.id, timeout=0)
        await tenant.cancel_job(job.id)
        job = await tenant.wait_for_job(job.id, timeout=90)
        later = await tenant.start_job("fetch", urls=[provider.url])
        await tenant.cancel_job(later.id)
        assert [found.id for found in await tenant.jobs(limit=1)] == [later.id]
        return job

    provider.flowing.clear()
    assert asyncio.run(main()).state == "cancelled"


def test_a_jobs_unknown_field_is_named(acme, provider):
    with pytest.raises(InvalidError, match="max_page"):
        acme.start_job("crawl", urls=[provider.url], max_page=3)
