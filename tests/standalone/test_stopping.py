import os
import signal
import socket
import sys
import time
from http.client import HTTPResponse

import psutil
import pytest

from tests.harness.install import ROOT, Install, Server, free_port, wait_for
from tests.harness.postgres import is_alive

pytestmark = pytest.mark.sqlite

# As sitecustomize.py, it lets the first process start, and holds the others just before one call.
HOLD = """
import pathlib, time
import {module} as module

def slowly(*args, call=module.{name}):
    try:
        pathlib.Path("first").touch(exist_ok=False)
    except FileExistsError:
        time.sleep(1)
        pathlib.Path("held").touch()
        time.sleep(2)
    return call(*args)

module.{name} = slowly
"""


def group_of(server):
    supervisor = psutil.Process(server.process.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def test_a_stop_of_the_whole_group_just_after_the_start_leaves_nothing(tmp_path):
    """As `make run` does it: through manage.py, and with the signal passed on a second time."""
    with Install(tmp_path, (sys.executable, ROOT / "manage.py"), PYTHONPATH="") as install:
        server = install.serve()
        processes, greeting = group_of(server), server.output
        assert "manage.py createkey" in greeting
        assert processes[-1].environ()["DJANGO_SETTINGS_MODULE"] == "project.settings"
        os.killpg(server.process.pid, signal.SIGTERM)
        server.process.terminate()
        assert server.process.wait(25) == 0, "it did not take the whole grace"
        wait_for(lambda: not any(map(is_alive, processes)), "every process to end", 10)
        socket.create_server(("127.0.0.1", server.port)).close()
        assert server.output == greeting


@pytest.mark.parametrize(
    ("part", "module", "name"),
    [
        ("web", "granian.server.mp", "ASGIWorker"),  # it has handlers, and its loop is not running
        ("worker", "celery.platforms", "set_pdeathsig"),  # it is not yet tied to its parent
    ],
)
def test_a_process_that_is_starting_does_not_miss_a_stop(install, part, module, name):
    (install.folder / "sitecustomize.py").write_text(HOLD.format(module=module, name=name))
    env = {"PYTHONPATH": f"{install.folder}:{ROOT}"}
    install.servers.append(server := Server(install, part, free_port(), env))
    wait_for((install.folder / "held").exists, "the process")
    processes = group_of(server)
    server.process.terminate()
    assert server.process.wait(25) == 0, "it did not take the whole grace"
    wait_for(lambda: not any(map(is_alive, processes)), "every process to end", 15)


def test_a_request_in_flight_ends_first_unless_the_stop_is_repeated(install):
    server = install.serve("web", SPENDCAP_WEB_WORKERS="1")
    head = "PUT /api/v1/tenants/acme HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
    head += f"Authorization: Bearer {install.key()}\r\nExpect: 100-continue\r\n\r\n"
    address, processes = ("127.0.0.1", server.port), group_of(server)
    [web] = server.web_processes()

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    with socket.create_connection(address, 60) as one, socket.create_connection(address) as other:
        for connection in (one, other):
            connection.sendall(head.encode())
            assert b"100 Continue" in connection.recv(100)
        server.process.terminate()
        wait_for(is_closed, "the port to close")
        for _ in range(3):  # as when its group gets the signal too
            web.terminate()
            time.sleep(0.2)
        one.sendall(b"{}")
        with HTTPResponse(one) as answer:
            answer.begin()
            assert answer.status == 201

        assert server.process.poll() is None, "the other is still in flight"
        wait_for(lambda: server.process.terminate() or server.process.poll() == 0, "the stop", 20)
        wait_for(lambda: not any(map(is_alive, processes)), "every process to end", 5)
