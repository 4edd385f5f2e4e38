"""The client's everyday use. Each test runs on the real server and on the fake."""

import pickle
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from spendcap import errors
from spendcap.client import labels
from tests.client.conftest import booked, cap, estimated, line, on_both

pytestmark = on_both


def test_a_claim_holds_and_its_settle_books(acme):
    with acme.claim(usd="0.25", labels={"user": "42"}) as claim:
        assert claim.state == "held"
        assert claim.granted == {"attempts": 1, "usd": Decimal("0.25")}
        assert (line(acme).held, line(acme).remaining) == (Decimal("0.25"), Decimal("9.75"))
        claim.settle(usd="0.19")
    assert (claim.state, claim.estimated, claim.overrun) == ("settled", False, {})
    assert claim.record.labels == {"user": "42"}
    assert (line(acme).spent, line(acme).held) == (Decimal("0.19"), 0)


def test_money_is_decimal_even_when_whole_and_counts_are_int(acme):
    claim = acme.claim(usd=2, bytes=Decimal("1E+3"))
    claim.settle(usd=Decimal("1E-9"))
    assert [type(claim.granted[meter]) for meter in ("usd", "bytes")] == [Decimal, int]
    assert claim.settled == {"attempts": 1, "usd": Decimal("0.000000001"), "bytes": 1000}


def test_a_decimal_with_many_digits_is_rounded_up(acme):
    tenth = Decimal.from_float(0.1)  # 55 decimals, and a little over a tenth
    cap(acme, usd=tenth)
    with acme.claim(usd=tenth) as claim:
        claim.settle(usd=tenth)
    assert line(acme).cap == line(acme).spent == Decimal("0.100000001")


def test_a_refusal_carries_the_cap(acme):
    acme.set_cap("daily", meter="usd", amount="1", period="day")
    with pytest.raises(errors.BudgetExceededError) as raised:
        acme.claim(usd="1.01")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.limit, error.cap, error.spent) == ("usd", 1, 0)
    assert error.requested == Decimal("1.01")
    assert (error.line["name"], error.line["remaining"]) == ("daily", Decimal(1))
    assert error.line["resets_at"] - error.line["window_start"] == timedelta(days=1)
    assert 0 < error.retry_after <= 86400


def test_leaving_the_block_without_a_settle_books_the_hold_as_estimated(acme):
    with acme.claim(usd="0.25"):
        pass
    with pytest.raises(KeyError), acme.claim(usd="0.5"):
        raise KeyError
    assert estimated(acme) == {"usd": Decimal("0.75")}
    assert line(acme).held == 0


def test_a_later_settle_corrects_the_estimate(acme):
    with acme.claim(usd="0.25") as claim:
        pass
    claim.settle(usd=0)
    assert (booked(acme), estimated(acme), claim.estimated) == ({"attempts": 1}, {}, False)


def test_a_release_gives_everything_back(acme):
    with acme.claim(usd="0.25") as claim:
        claim.release()
    assert (claim.state, booked(acme), line(acme).remaining) == ("released", {}, 10)


def test_a_contradicting_settle_raises(acme):
    claim = acme.claim(usd=1)
    claim.settle(usd=1)
    with pytest.raises(errors.ClaimClosedError):
        claim.settle(usd=2)
    with pytest.raises(errors.ClaimClosedError):
        claim.release()


@pytest.mark.parametrize("nonsense", [-5, Decimal("NaN"), float("inf"), True, "1,5", None])
def test_nonsense_is_refused_and_the_hold_stands(acme, nonsense):
    with acme.claim(usd=1) as claim:
        with pytest.raises(errors.InvalidError, match=r"amounts\.usd"):
            claim.settle(usd=nonsense)
        assert line(acme).held == 1
    assert estimated(acme) == {"usd": 1}


def test_a_typo_lifts_no_limit(acme, client):
    with pytest.raises(errors.InvalidError) as raised:
        acme.claim(uds="100")
    assert (raised.value.field, raised.value.reason) == ("amounts.uds", "unknown meter 'uds'")
    with pytest.raises(errors.NotFoundError):
        client.tenant("nobody").claim(usd=1)


def test_a_minimum_takes_what_remains(acme):
    cap(acme, bytes=300)
    claim = acme.claim(bytes=10_000, minimum={"bytes": 1})
    assert (claim.granted["bytes"], claim.truncated) == (300, True)


def test_tokens_are_priced_by_the_server(acme):
    with acme.claim(model="gpt-4o", input_tokens=1000) as claim:
        claim.settle(input_tokens=400_000, cache_read_tokens=200_000)
    assert claim.settled["usd"] == Decimal("0.75")
    assert claim.overrun == {"input_tokens": 399_000, "usd": Decimal("0.7475")}
    with pytest.raises(errors.UnknownPriceError):
        acme.claim(model="no-such-model", input_tokens=1)


def test_extend_moves_the_expiry(acme):
    claim = acme.claim(usd=1, ttl_seconds=60)
    claim.extend(3600)
    assert claim.record.expires_at - claim.record.created_at >= timedelta(hours=1)


def test_a_spend_is_refused_past_the_cap_unless_forced(acme):
    with pytest.raises(errors.BudgetExceededError):
        acme.spend(usd=11)
    assert acme.spend(usd=11, force=True).settled["usd"] == 11
    assert line(acme).spent == 11


def test_a_spend_with_the_callers_own_key_is_booked_once(acme):
    first = acme.spend(usd=1, idempotency_key="order 7")
    assert acme.spend(usd=1, idempotency_key="order 7").id == first.id
    with pytest.raises(errors.IdempotencyConflictError):
        acme.spend(usd=2, idempotency_key="order 7")
    assert line(acme).spent == 1


def test_a_frozen_tenant_is_refused_but_may_settle(acme):
    claim = acme.claim(usd=1)
    acme.save(frozen=True)
    with pytest.raises(errors.TenantFrozenError):
        acme.claim(usd=1)
    claim.settle(usd=1)
    assert line(acme).spent == 1


def test_a_cap_for_each_user(acme):
    acme.set_cap("each user", meter="usd", amount=1, period="lifetime", per="user")
    acme.spend(usd=1, labels={"user": "a&b=c é"})
    with pytest.raises(errors.BudgetExceededError):
        acme.spend(usd=1, labels={"user": "a&b=c é"})
    acme.spend(usd="0.5", labels={"user": "other"})
    spent = {line.name: line.spent for line in acme.budget(labels={"user": "a&b=c é"})}
    assert spent == {"each user": 1, "usd": Decimal("1.5")}
    acme.delete_cap("each user")
    assert [line.name for line in acme.budget()] == ["usd"]


def test_the_budget_of_another_moment_in_the_tenants_zone(acme):
    acme.save(time_zone="Europe/Amsterdam")
    acme.set_cap("usd", meter="usd", amount=1, period="day")
    [day] = acme.budget(at=datetime(2026, 3, 29, 12, tzinfo=UTC))
    assert day.resets_at - day.window_start == timedelta(hours=23)


def test_labels_of_the_call_beat_the_blocks_which_beat_the_tenants(acme, client, slug):
    tenant = client.tenant(slug, labels={"a": "tenant", "b": "tenant", "c": "tenant"})
    with labels(b="outer", c="outer"), labels(d="inner"):
        inside = tenant.spend(labels={"c": "call"})
    assert inside.labels == {"a": "tenant", "b": "outer", "c": "call", "d": "inner"}
    assert acme.spend().labels == {}


def test_usage_by_interval_and_label(acme, client, slug):
    at = acme.spend(usd=1, labels={"user": "a", "run": "1"}).created_at
    acme.spend(usd=2, labels={"user": "b"})
    rows = acme.usage(meter="usd", interval="month", group_by=["user", "run"], since=at)
    assert [(row.group, row.amount) for row in rows] == [
        ({"user": "a", "run": "1"}, 1),
        ({"user": "b", "run": None}, 2),
    ]
    assert rows[0].start == at.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    assert acme.usage(until=at) == []
    everyone = client.usage(meter="usd", group_by="tenant")
    assert [row.amount for row in everyone if row.group == {"tenant": slug}] == [3]


def test_spend_cap_counts_attempts_and_tokens_and_holds_nothing(acme):
    cap(acme, attempts=3)
    spend_cap = acme.spend_cap(model="jev-latest")
    spend_cap.claim()  # This attempt fails, and is never settled.
    for tokens in (None, 1_000_000):
        spend_cap.claim()
        spend_cap.settle(tokens)
    with pytest.raises(errors.BudgetExceededError) as raised:
        spend_cap.claim()
    assert (raised.value.limit, raised.value.cap, raised.value.spent) == ("attempts", 3, 3)
    assert booked(acme) == {"attempts": 3, "input_tokens": 1_000_000, "usd": Decimal("0.042")}
    assert [line.held for line in acme.budget()] == [0, 0]


@pytest.mark.parametrize("limit", [{"usd": "0.01"}, {"input_tokens": 100}])
def test_spend_cap_books_an_answer_past_the_cap_and_then_refuses(acme, limit):
    cap(acme, **limit)
    spend_cap = acme.spend_cap(model="jev-latest")
    spend_cap.claim()
    spend_cap.settle(1_000_000)
    assert booked(acme)["input_tokens"] == 1_000_000
    with pytest.raises(errors.BudgetExceededError):
        spend_cap.claim()


def test_a_claim_is_found_by_its_id_and_by_the_providers(acme):
    with acme.claim(usd=1) as claim:
        claim.settle(usd=1, request_id="req_1")
    acme.spend(usd=1, request_id="req_2")
    assert str(uuid.UUID(claim.id)) == claim.id
    assert acme.get_claim(claim.id) == acme.find_claim(request_id="req_1") == claim.record
    assert acme.find_claim(request_id="req_3") is None
    with pytest.raises(errors.NotFoundError):
        acme.get_claim(str(uuid.uuid4()))


def test_usage_by_kind_and_by_a_model_named_at_the_settle(acme):
    acme.claim(usd=1).settle(output_tokens=100_000, model="gpt-4o")
    acme.spend(usd=2, model="o3")
    rows = acme.usage(meter="usd", group_by=["kind", "model"])
    assert {(*row.group.values(), row.amount) for row in rows} == {
        ("settle", "gpt-4o", 1),
        ("spend", "o3", 2),
    }
