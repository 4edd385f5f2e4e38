"""Somebody else's Django project, in one file, that adds spendcap to its own."""

import sys

import django
import environ
from django.conf import settings

database = environ.Env().db_url("DATABASE_URL", default="sqlite:///host.sqlite3")
if database["ENGINE"].endswith("sqlite3"):
    database["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}
settings.configure(
    SECRET_KEY="host",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {**database, "ATOMIC_REQUESTS": True}},
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.sessions",
        "spendcap",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    STATIC_URL="/static/",
    REST_FRAMEWORK={"DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"]},
    LOGGING_CONFIG=None,
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db.transaction import non_atomic_requests  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import include, path  # noqa: E402

from spendcap import services  # noqa: E402


def claims_then_fails(request):
    services.claim("acme", amounts={"usd": 4})
    raise ValueError("the host's own fault")


urlpatterns = [
    path("spend/", include("spendcap.urls")),
    path("atomic", claims_then_fails),
    path("own", non_atomic_requests(lambda request: claims_then_fails(request))),
]

call_command("check", fail_level="WARNING")
call_command("migrate", verbosity=0)
services.put_tenant("acme")
services.put_cap("monthly", tenant="acme", meter="usd", amount=10, period="lifetime")
headers = {"Authorization": f"Bearer {services.create_key(role='spend')[1]}"}
client = Client(enforce_csrf_checks=True, raise_request_exception=False, headers=headers)

for view in ("/atomic", "/own"):
    print(view, client.get(view).exc_info[0].__name__)
for _ in range(2):
    body = {"amounts": {"usd": 5}}
    print(
        "claim",
        client.post("/spend/api/v1/tenants/acme/claims", body, "application/json").status_code,
    )
print("held", client.get("/spend/api/v1/tenants/acme/budget").json()["caps"][0]["held"])
print("refusals", len(client.get("/spend/api/v1/tenants/acme/refusals").json()["results"]))
print("schema", client.get("/spend/api/v1/schema").json()["servers"][0]["url"])
client.force_login(User.objects.create_superuser("staff"))
print(
    "pages", *(client.get(f"/spend/{page}").status_code for page in ("healthz", "api/v1/docs", ""))
)
print("standalone", "spendcap.standalone" in sys.modules)
