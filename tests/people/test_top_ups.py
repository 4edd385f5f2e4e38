"""Top-ups end by hand or with their cap, and their notes are for staff."""

import pytest

from spendcap import errors, services
from spendcap.models import AuditEvent
from tests.services.helpers import dollar_cap, refused, stands


def top_up(amount, tenant="acme", **body):
    return services.top_up(tenant, "limit", amount=amount, reason="goodwill", **body)[0]


def remaining(tenant="acme"):
    return int(stands(tenant=tenant)[2])


def test_a_mistaken_top_up_is_ended_once():
    dollar_cap(10)
    wrong, _ = top_up(500), top_up(50)
    for _ in range(2):
        services.end_top_up("acme", "limit", wrong.pk, actor="user sam")
    assert remaining() == 60
    assert refused(61)
    assert AuditEvent.objects.get(kind="top-up", action="change").actor == "user sam"
    services.put_tenant("other")
    with pytest.raises(errors.NotFoundError):
        services.end_top_up("other", "limit", wrong.pk)


def test_a_top_up_ends_with_its_cap():
    dollar_cap(10, "lifetime")
    top_up(500)
    services.delete_cap("limit", tenant="acme")
    dollar_cap(1, "day")
    assert remaining() == 1


def test_a_top_up_outlasts_a_new_amount_but_not_a_new_period():
    dollar_cap(10, "month")
    top_up(100)
    dollar_cap(20, "month")
    assert remaining() == 120
    dollar_cap(10, "day")
    assert remaining() == 10
    dollar_cap(10, "month")
    assert remaining() == 10


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda: dollar_cap(10, "day", plan="pro"), 10),
        (lambda: dollar_cap(10, "day"), 10),
        (lambda: dollar_cap(20, "month"), 120),
        (lambda: services.put_tenant("acme", plan="daily"), 10),
        (lambda: (services.delete_cap("limit", plan="pro"), dollar_cap(10, "month")), 10),
    ],
)
def test_a_top_up_of_a_plans_cap_goes_by_the_cap_in_force(change, left):
    for plan, period in [("pro", "month"), ("daily", "day")]:
        services.put_plan(plan)
        dollar_cap(10, period, plan=plan)
    for tenant in ("acme", "other"):
        services.put_tenant(tenant, plan="pro")
    dollar_cap(10, "month", tenant="other")
    top_up(100), top_up(100, "other")
    change()
    assert (remaining(), remaining("other")) == (left, 110)
