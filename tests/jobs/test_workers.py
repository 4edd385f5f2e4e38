"""Real Celery workers: on Redis if REDIS_URL is set, and else on the file broker."""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from decimal import Decimal

import pytest
import redis
from django.utils import timezone

from spendcap import services
from spendcap.models import Claim, Job
from tests.harness.install import free_port, wait_for
from tests.jobs.helpers import QUESTIONS, booked, judge_tally, results, site_tally, submit


def reaching(judge):
    return {
        "SPENDCAP_ALLOWED_NETWORKS": "127.0.0.1/32",
        "SPENDCAP_JUDGE_URL": judge.url,
        "SPENDCAP_JUDGE_KEY": judge.key,
        "SPENDCAP_JOB_WORKERS": "2",
    }


def finished(api, job_id):
    def ended():
        job = api.get(f"/tenants/acme/jobs/{job_id}").json()
        return job["stop_reason"] and job

    return wait_for(ended, "the job")


def test_the_servers_tallies_equal_the_ledgers(shared_install, acme, api, site, judge):
    """No beat runs here, so each job is started by its own message."""
    broker = {name: os.environ[name] for name in ("SPENDCAP_DATA_DIR", "SPENDCAP_REDIS_PREFIX")}
    worker = shared_install.serve("worker", **reaching(judge), **broker, SPENDCAP_LOG_LEVEL="DEBUG")
    site.redirect("/old", site.page("/big", "x" * 200_000, content_encoding="gzip"))
    judge.fail(529, retry_after=0)
    judge.garble()

    def start(**body):
        return api.post("/tenants/acme/jobs", body).json()["id"]

    fetch = start(kind="fetch", urls=[site.url + "/old"])
    crawl = finished(api, start(kind="crawl", urls=[site.tree(9)]))["id"]
    judging = start(kind="judge", questions=QUESTIONS, pages_of=crawl)
    ends = [finished(api, job)["stop_reason"] for job in (fetch, crawl, judging)]

    assert (ends, len(site.requests), judge.requests) == (["completed"] * 3, 12, 11)
    usage = api.get("/tenants/acme/usage").json()["results"]
    assert {row["meter"]: Decimal(row["amount"]) for row in usage} == {
        **judge_tally(judge),
        "attempts": len(site.requests) + judge.requests,
        "bytes": site.bytes,
        "usd": judge.input_tokens * Decimal("0.000000042"),
    }
    assert ("run_job" in worker.output, judge.key in worker.output) == (True, False)


def test_jobs_resume_after_kill_9_and_repeat_no_finished_work(shared_install, acme, site, judge):
    """The jobs' own messages go to another broker than the workers', and so are lost too."""
    site.tree(7)
    site.links("/6", stall=True)
    judge.stall(0, times=2)
    judge.stall(600)
    crawl, judging = submit("crawl", urls=[site.url]), submit("judge", states=list("abcde"))
    shared_install.serve("beat")
    worker = shared_install.serve("worker", **reaching(judge))
    wait_for(lambda: judge.requests == 3 and "/6" in site.requests)
    wait_for(Job.objects.filter(kind="crawl", done=6).exists)

    worker.kill()
    site.go_on.set()
    assert Job.objects.filter(state="running").update(lease_until=timezone.now()) == 2
    shared_install.serve("worker", **reaching(judge))
    wait_for(lambda: Job.objects.filter(stop_reason="completed").count() == 2, "both jobs")

    # Only the two requests that were in flight are sent again, and their holds are booked.
    assert judge.states == list("abccde")
    assert (len(site.requests), site.requests.count("/6")) == (9, 2)
    assert Claim.objects.filter(estimated=True).count() == 2
    for job, count, tally in [(crawl, 7, site_tally(site)), (judging, 5, judge_tally(judge))]:
        job.refresh_from_db()
        assert (len(results(job)), job.spent) == (count, booked(job))
        assert job.spent["attempts"] == tally["attempts"]
        assert all(job.spent[meter] >= tally[meter] for meter in tally)
    assert services.verify() == []


def test_sigterm_lets_requests_end_and_books_exact_bytes(shared_install, acme, site, judge):
    never = threading.Event()
    site.links("/", "/slow", "/endless")
    site.links("/slow", "/later", stall=True)
    site.route("/endless", lambda out: never.wait(60))
    job = submit("crawl", urls=[site.url], total_seconds=600)
    shared_install.serve("beat")
    worker = shared_install.serve("worker", **reaching(judge))
    wait_for(lambda: len(site.requests) == 4)

    worker.process.terminate()
    threading.Timer(2, site.go_on.set).start()
    worker.process.wait(60)
    never.set()
    job.refresh_from_db()
    assert (job.state, job.done, job.holds) == ("queued", 2, [])
    assert job.spent == booked(job) == site_tally(site)
    assert not Claim.objects.filter(estimated=True).exists()

    site.page("/endless", "whole")
    shared_install.serve("worker", **reaching(judge))
    wait_for(Job.objects.filter(stop_reason="completed").exists)
    job.refresh_from_db()
    assert sorted(page["text"] for page in results(job) if not page["truncated"])[-1] == "whole"
    assert (job.done, job.spent, len(site.requests)) == (4, site_tally(site), 6)


class PrivateRedis:
    def __init__(self):
        self.port = free_port()
        self.start()

    def start(self):
        command = ["redis-server", "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: self.ask("PING"), "Redis")

    def ask(self, command):
        with suppress(redis.ConnectionError), redis.Redis("127.0.0.1", self.port) as client:
            return client.execute_command(command)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def broker():
    broker = PrivateRedis()
    yield broker
    broker.stop()


@pytest.mark.redis
def test_jobs_are_accepted_while_redis_is_out_and_run_when_it_is_back(
    shared_install, acme, broker, site, judge
):
    server = shared_install.serve(
        **reaching(judge), REDIS_URL=f"redis://127.0.0.1:{broker.port}", SPENDCAP_WEB_WORKERS="1"
    )
    api = server.api(services.create_key(role="spend")[1])

    def fetch(path):
        body = {"kind": "fetch", "urls": [site.page(path)]}
        return api.post("/tenants/acme/jobs", json=body).raise_for_status().json()["id"]

    finished(api, fetch("/up"))

    # This one's message goes to another broker, and so is as lost as those that are flushed.
    broker.ask("FLUSHALL")
    finished(api, submit("fetch", urls=[site.page("/emptied")]).id)

    broker.process.send_signal(signal.SIGSTOP)
    job = fetch("/frozen")
    broker.process.send_signal(signal.SIGCONT)
    finished(api, job)

    broker.stop()
    job = fetch("/stopped")
    broker.start()
    finished(api, job)
    assert site.requests == ["/up", "/emptied", "/frozen", "/stopped"]
