"""Faults of the server, the network and the clock, each in mid-traffic."""

import itertools
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from socketserver import BaseRequestHandler, ThreadingTCPServer

import psutil
import pytest

from tests.faults.traffic import CAP, Traffic
from tests.harness.install import ROOT, Install, free_port, wait_for
from tests.harness.postgres import is_alive


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Install(tmp_path_factory.mktemp("faults")) as install:
        install.web, install.admin_key = install.serve("web"), install.key()
        yield install


@pytest.mark.parametrize("period", ["lifetime", "balance"])
def test_the_web_processes_are_killed(site, period):
    with Traffic(site, site.admin_key, [site.web.url], period).running() as traffic:
        for process in site.web.web_processes():
            process.kill()
    assert traffic.unanswered["no reply"]


def test_everything_is_killed_at_once(site):
    server = site.serve()
    with Traffic(site, site.admin_key, [server.url]).running() as traffic:
        server.kill()
        again = site.serve("web", server.port)
    assert traffic.unanswered["no reply"]

    # A supervisor that is killed alone takes its children along, and so frees the port.
    children = psutil.Process(again.process.pid).children(recursive=True)
    again.process.kill()
    wait_for(lambda: not any(map(is_alive, children)), "the children to end")


def test_replies_are_lost_after_the_commit(site):
    replies = itertools.count(1)

    class LosesEveryFifthReply(BaseRequestHandler):
        def handle(self):
            with (
                socket.create_connection(("127.0.0.1", site.web.port)) as server,
                suppress(OSError),
            ):
                threading.Thread(target=self.forward, args=[server], daemon=True).start()
                while data := server.recv(65536):
                    if data.startswith(b"HTTP/") and self.posted and next(replies) % 5 == 0:
                        break
                    self.request.sendall(data)
                self.request.shutdown(socket.SHUT_RDWR)

        def forward(self, server):
            with suppress(OSError):
                while data := self.request.recv(65536):
                    if b" HTTP/1.1" in data:
                        self.posted = data.startswith(b"POST")
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    with ThreadingTCPServer(("127.0.0.1", 0), LosesEveryFifthReply) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        try:
            with Traffic(site, site.admin_key, [url]).running() as traffic:
                pass
        finally:
            proxy.shutdown()
    assert traffic.unanswered["no reply"] >= CAP // 5


def test_caps_are_edited(site):
    with Traffic(site, site.admin_key, [site.web.url]).running() as traffic:
        for step in range(20):
            cap = {"meter": "bytes", "amount": CAP, "period": "lifetime", "per": f"label{step}"}
            traffic.call("PUT", "/caps/limit", cap).raise_for_status()
            traffic.call("PATCH", "", {"month_starts_on": step + 1}).raise_for_status()


@pytest.mark.postgres
def test_two_servers_have_clocks_forty_days_apart(site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time, time_machine\ntime_machine.travel(time.time() + 40 * 86400).start()"
    )
    ahead = site.serve("web", PYTHONPATH=f"{tmp_path}:{ROOT}")
    traffic = Traffic(site, site.admin_key, [site.web.url, ahead.url], period="month")
    with traffic.running():
        made = traffic.call("POST", "/spends", {"amounts": {"attempts": 1}}, url=ahead.url).json()
        assert datetime.fromisoformat(made["created_at"]) < datetime.now(UTC) + timedelta(days=1)
        keys = ahead.api(site.admin_key).get("/keys").json()["results"]
        last_use = datetime.fromisoformat(keys[0]["last_used_at"])
        assert last_use > datetime.now(UTC) + timedelta(days=39), "its own clock really is ahead"
    ahead.kill()


@pytest.mark.redis
def test_claims_need_no_redis(site):
    server = site.serve(REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    with Traffic(site, site.admin_key, [server.url]).running() as traffic:
        pass
    assert not traffic.unanswered
    server.kill()
