"""With real commits, which the plain `db` fixture would hide."""

import pytest
from django.contrib import admin
from django.db import OperationalError, connection
from django.test.signals import template_rendered
from psycopg.errors import LockNotAvailable

from spendcap import services
from spendcap.db.database import Database
from spendcap.models import AuditEvent, Cap, Tenant
from tests.admin.pages import Staff, our_models, row


@pytest.fixture(params=[False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def ada(request, transactional_db, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", request.param)
    in_transaction = []

    def note(**kwargs):
        in_transaction.append(connection.in_atomic_block)

    template_rendered.connect(note)
    yield Staff()
    template_rendered.disconnect(note)
    assert set(in_transaction) == {False}, "a page was rendered inside a transaction"


def test_every_write_commits_whole_or_not_at_all(ada):
    assert ada.open("plan/add/").save(row(amount="5"), slug="free").saved
    assert ada.open("platformcap/add/").save(amount="100").saved
    assert ada.open("meter/add/").save(name="credits").saved
    assert ada.open("price/add/").save(model="m", input="1", output="1").saved

    before = AuditEvent.objects.count()
    page = ada.open("tenant/add/").add_row()
    page = page.save(row(0, amount="10") | row(1, amount="1", name="a/b"), slug="acme")
    assert list(page.errors) == ["caps-1-name"]
    assert not Tenant.objects.exists()
    assert AuditEvent.objects.count() == before
    assert page.save(row(1, name="b"), members="ada").saved

    acme = Tenant.objects.get()
    page = ada.edit(acme)
    assert page.save(row(0, amount="2"), name="Acme").saved
    assert page.follow("Top up").save(amount="1", reason="r").saved
    assert page.follow("Adjust").save(amount="1", reason="r").saved
    assert "sc_" in page.follow("New key").save().text
    assert "Froze 1 tenant" in ada.act("freeze", acme).text
    assert ada.edit(acme, "delete").save().saved
    assert Tenant.objects.values_list("name", "frozen", "archived").get() == ("Acme", True, True)
    assert Cap.objects.count() == 4


def test_a_busy_database_is_a_message(ada, monkeypatch):
    acme = services.put_tenant("acme")[0]

    def time_out(*args):
        raise OperationalError from LockNotAvailable()

    monkeypatch.setattr(Database, "one", time_out)
    page = ada.edit(acme).save(row(amount="10"))
    assert "Nothing was saved: the database is busy" in page.errors["__all__"]
    assert page.values["caps-0-amount"] == "10"
    assert "is busy" in ada.act("freeze", acme).text
    assert "is busy" in ada.edit(acme, "delete").save().text


def test_no_page_of_ours_runs_in_a_hosts_transaction():
    patterns = [url for model in our_models() for url in admin.site.get_model_admin(model).urls]
    assert [url for url in patterns if not hasattr(url.callback, "_non_atomic_requests")] == []
