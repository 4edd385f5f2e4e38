import pytest
from django.contrib.auth.models import Permission, User

from spendcap.models import Job
from tests.jobs.helpers import run, submit

pytestmark = pytest.mark.usefixtures("messages")

JOBS = "/admin/spendcap/job/"
RESULTS = "/admin/spendcap/jobresult/"


def test_jobs_and_results_are_shown_as_text(admin_client, site, judge):
    fetch = run(
        "fetch", urls=[site.page("/", "<i>refund</i> and more", type="text/plain")], total_bytes=13
    )
    judging = run("judge", pages_of=str(fetch.id))

    listed = admin_client.get(JOBS).text
    assert all(shown in listed for shown in (">total_bytes<", "13 bytes", "$0.0000", "1 of 1"))
    assert f"{RESULTS}?job={judging.id}" in admin_client.get(f"{JOBS}{judging.id}/change/").text
    assert "topic: billing" in admin_client.get(f"{RESULTS}?job={judging.id}").text
    assert "topic: billing" not in admin_client.get(f"{RESULTS}?job={fetch.id}").text
    page = admin_client.get(f"{RESULTS}{fetch.results.get().pk}/change/").text
    assert "&lt;i&gt;refund&lt;/i&gt;" in page


@pytest.mark.parametrize(("right", "state"), [("view_job", "queued"), ("change_job", "cancelled")])
def test_cancelling_needs_the_right_to_change_jobs(client, site, right, state):
    user = User.objects.create_user("ann", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename=right))
    client.force_login(user)
    job = submit("fetch", urls=[site.url])
    client.post(JOBS, {"action": "cancel", "_selected_action": job.id})
    assert Job.objects.get().state == state
    assert client.post(f"{JOBS}{job.id}/change/").status_code == 403
