"""The stand-alone project's look, and a host project's freedom from it."""

import subprocess
import sys

import pytest

from tests.admin.pages import Page
from tests.harness.install import ROOT

HOST = """
import django
from django.conf import settings

apps = "admin auth contenttypes sessions messages".split()
processors = "template.context_processors.request contrib.auth.context_processors.auth".split()
settings.configure(
    SECRET_KEY="host",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="__main__",
    STATIC_URL="/static/",
    INSTALLED_APPS=["spendcap", *(f"django.contrib.{app}" for app in apps)],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[{
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": [f"django.{name}" for name in processors]},
    }],
)
django.setup()

from django.contrib import admin
from django.core.management import call_command
from django.urls import path
from spendcap.models import Claim
from tests.admin.pages import Staff, row

admin.site.unregister(Claim)
urlpatterns = [path("admin/", admin.site.urls)]
call_command("migrate", verbosity=0)
ada = Staff()
assert ada.open("tenant/add/").save(row(amount="10"), slug="acme").saved
page = ada.open("tenant/").follow("acme")
assert "$10.00 a month" in page.text and "Django administration" in page.text
assert "admin_theme.css" not in page.html and "Dashboard" not in page.links
assert "spendcap/admin.css" not in page.follow("Users").html
"""


@pytest.mark.sqlite  # as that host is
def test_a_host_gets_the_models_and_keeps_its_own_admin():
    done = subprocess.run([sys.executable, "-c", HOST], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_stand_alone_index_is_in_order_and_leads_to_the_dashboard(ada, acme):
    index = Page(ada.client, "/admin/", ada.client.get("/admin/"))
    assert "Django" not in index.text
    assert index.text.index("Tenants") < index.text.index("API keys") < index.text.index("Claims")
    assert index.links["Dashboard"] == "/"
    assert ada.edit(acme).follow("Dashboard").url == "/tenants/acme/"
    assert ada.open("").status == 200
