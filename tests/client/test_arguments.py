"""What the client makes of its caller's arguments, before anything is sent."""

from datetime import date, datetime

import pytest

from spendcap import errors
from spendcap.client import Client
from tests.client.conftest import line


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"url": "localhost:8000"}, "url"),
        ({"url": "http://user:secret@localhost"}, "url"),
        ({"key": ""}, "key"),
        ({"key": None}, "key"),
        ({"timeout": 0}, "timeout"),
        ({"on_unavailable": "alow"}, "on_unavailable"),
        ({"on_unavailable": "allow"}, "ceiling"),
        ({"ceiling": {"usd": 1}}, "ceiling"),
        ({"on_unavailable": "allow", "ceiling": {"usd": "lots"}}, "ceiling.usd"),
    ],
)
def test_bad_settings_are_named(options, field, wire):
    with pytest.raises(errors.InvalidError) as raised:
        Client(**{"url": "http://127.0.0.1", "key": "k", "transport": wire, **options})
    assert raised.value.field == field


def test_a_pasted_url_and_key_work(wire, acme, slug):
    with Client(f" {wire.url}/api/v1/\n", f"{wire.key}\n", transport=wire) as client:
        assert line(client.tenant(slug)).cap == 10
    assert wire.requests[-1].headers["Authorization"] == f"Bearer {wire.key}"


@pytest.mark.parametrize("name", ["", "..", "a/../b"])
def test_a_name_cannot_lead_to_another_route(client, acme, name):
    for use in (client.tenant, acme.delete_cap, acme.job):
        with pytest.raises(errors.InvalidError):
            use(name)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("usage", {"since": date(2026, 3, 1)}),
        ("budget", {"at": datetime.fromisoformat("2026-03-01T12:00")}),
        ("job", {"job_id": 7}),
        *(("spend", {"idempotency_key": key}) for key in (7, "", " padded", "é", "k" * 256)),
    ],
)
def test_a_bad_argument_is_named(acme, wire, call, arguments):
    wire.requests.clear()
    with pytest.raises(errors.InvalidError) as raised:
        getattr(acme, call)(**arguments)
    assert ([raised.value.field], wire.requests) == (list(arguments), [])
