import os

import pytest
from django.db import connection

from spendcap import services
from spendcap.models.meters import decimals
from tests.harness.api import Api
from tests.harness.clock import Clock, wait_out_midnight
from tests.harness.install import Install, with_database

# These run last, so that no core is left idle behind one long test.
QUICK = (
    "tests/local/",
    "tests/outbound/",
    "tests/rules/",
    "tests/testing/",
    "tests/admin/",
    "tests/jobs/web/",
    "tests/metering/",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """A file stays in one process, and so do all that use `server`, which is slow to start."""
    for item in items:
        shares = item.path.parent.name == "client" or "server" in item.fixturenames
        file = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group("server" if shares else file))
    yield  # pytest-django sorts them too
    items.sort(key=lambda item: item.nodeid.startswith(QUICK))


def pytest_runtest_setup(item):
    if item.get_closest_marker("postgres") and connection.vendor != "postgresql":
        pytest.skip("needs DATABASE_URL to name a PostgreSQL server")
    if item.get_closest_marker("sqlite") and connection.vendor != "sqlite":
        pytest.skip("belongs to the run on SQLite")
    if item.get_closest_marker("redis") and not os.environ.get("REDIS_URL"):
        pytest.skip("needs REDIS_URL")
    if "clock" not in item.fixturenames:
        wait_out_midnight()
    decimals.cache_clear()  # meters last for good, except from one test to the next


@pytest.fixture
def clock(db):
    clock = Clock()
    yield clock
    clock.stop()


@pytest.fixture
def acme(db):
    """A tenant with no caps."""
    return services.put_tenant("acme")[0]


@pytest.fixture
def api(db):
    """The API with an admin key."""
    return Api()


@pytest.fixture
def install(tmp_path):
    """A new installation that has never been started."""
    with Install(tmp_path / "install") as install:
        yield install


@pytest.fixture
def shared_install(tmp_path, transactional_db):
    """An installation on the test's own database, so that the test can use models and services."""
    name = connection.settings_dict["NAME"]
    postgres = connection.vendor == "postgresql"
    url = with_database(os.environ["DATABASE_URL"], name) if postgres else f"sqlite:///{name}"
    with Install(tmp_path / "install", DATABASE_URL=url) as install:
        yield install


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A whole `spendcap serve` for many tests, which each make tenants of their own on it.

    It has `url`, `admin_key`, and `admin`, an HTTP client for the API.
    """
    folder = tmp_path_factory.mktemp("server")
    with Install(folder, SPENDCAP_ALLOWED_NETWORKS="127.0.0.0/8") as install:
        server = install.serve()
        server.admin_key = install.key()
        server.admin = server.api(server.admin_key)
        yield server
