"""examples/host, started by the commands of its README."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2
import pytest

from tests.harness.install import ROOT, Install, free_port, wait_for

EXAMPLE = ROOT / "examples/host"
LIST_TASKS = "from shop import app; app.loader.import_default_modules(); print(*app.tasks)"


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "host", ignore=shutil.ignore_patterns("*.sqlite3*"))
    env = {
        "DATABASE_URL": "",
        "REDIS_URL": "memory://",
        "DJANGO_SUPERUSER_PASSWORD": "secret",
        "DJANGO_SUPERUSER_EMAIL": "ann@example.com",
    }
    with Install(tmp_path / "host", [sys.executable], **env) as install:
        yield install


@contextmanager
def browser_on(shop, runserver):
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, *runserver, address, "--noreload"]

    def answers():
        assert server.poll() is None
        with suppress(httpx2.TransportError):
            return browser.get("/spend/healthz").is_success

    with (
        subprocess.Popen(command, cwd=shop.folder, env=shop.env) as server,
        httpx2.Client(
            base_url=f"http://{address}", follow_redirects=True, timeout=60, trust_env=False
        ) as browser,
    ):
        try:
            wait_for(answers, "the example")
            yield browser
        finally:
            server.kill()


def submit(browser, url, **fields):
    return browser.post(url, data=fields | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})


def test_a_user_is_served_until_her_cap_refuses(shop):
    lines = re.findall(r"(?m)^python (.*)", (EXAMPLE / "README.md").read_text())
    *set_up, runserver = map(shlex.split, lines)
    for command in set_up:
        shop.run(*command, *["--no-input"] * ("createsuperuser" in command))
    shop.run("manage.py", "check", "--fail-level=WARNING")
    assert "spendcap.expire_holds" in shop.run("-c", LIST_TASKS).stdout

    with browser_on(shop, runserver) as browser:
        submit(browser, browser.get("/").url, username="ann", password="secret", next="/")
        pages = [submit(browser, "/", text="Short. And then long.") for _ in range(3)]
        assert [page.status_code for page in pages] == [200, 200, 402]
        assert "<p>Short</p>" in pages[0].text
        assert "has 0.4 of 1 usd left" in pages[2].text
        assert "$0.60" in browser.get("/spend/tenants/ann/").text
        assert "ann" in browser.get("/admin/spendcap/tenant/").raise_for_status().text


def test_on_asgi_one_line_mounts_the_front(shop):
    shop.run("manage.py", "migrate")
    shop.run("manage.py", "importcaps", "caps.csv")
    key = shop.run("manage.py", "createkey", "--role=admin").stdout.strip()
    with shop.under_granian("asgi", "shop.asgi:application", "/spend") as http:
        http.headers["Authorization"] = f"Bearer {key}"
        body = {"amounts": {"usd": "0.6"}}
        answers = [http.post("/api/v1/tenants/ann/spends", json=body) for _ in range(2)]
        assert [answer.status_code for answer in answers] == [201, 402]
        assert "spendcap_group_size_count 2.0" in http.get("/metrics").text, "the front took them"
        assert ",0.6," in http.get("/api/v1/tenants/ann/entries.csv").text
        assert http.get(http.base_url.join("/admin/login/")).status_code == 200
