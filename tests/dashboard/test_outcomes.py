import pytest

from spendcap.models import Job
from tests.dashboard.pages import make_job


@pytest.mark.parametrize(
    ("results", "tone", "words", "progress"),
    [
        (
            [{"error": "robots.txt disallows it"}],
            "danger",
            "All failed",
            "0 pages fetched, 1 failed",
        ),
        (
            [{"status": 200}, {"status": 404}],
            "warning",
            "Partly failed",
            "1 page fetched, 1 failed",
        ),
        ([{"status": 200}], "good", "Succeeded", "1 page"),
    ],
)
def test_a_job_is_as_good_as_its_results(boss, acme, clock, results, tone, words, progress):
    job = make_job(acme, clock)
    job.results.all().delete()
    for index, fields in enumerate(results):
        job.results.create(index=index, url="https://example.com/", **fields)
    ended = {"state": "succeeded", "stop_reason": "completed", "finished_at": clock.now}
    Job.objects.update(kind="crawl", done=len(results), **ended)
    for path in ("/jobs/", "/tenants/acme/", f"/tenants/acme/jobs/{job.pk}/"):
        assert f'badge {tone}">{words}<' in boss.html(path)
        assert progress in boss.read(path)
    listed = boss.html("/admin/spendcap/job/")
    assert f'badge {tone}">{words.lower()}<' in listed
    assert progress in listed
