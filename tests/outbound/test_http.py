"""Every name here is resolved by a fake, and only ever to a loopback address."""

import socket
import ssl
import threading

import pytest
import trustme

from spendcap.outbound import network
from spendcap.outbound.http import BlockedError, DeadlineError, GuardedClient, RequestError
from tests.outbound.site import LOOPBACK, Site, head


def post(url, *, allowed=LOOPBACK, seconds=10, body=b"hello", **options):
    options.setdefault("resolver", lambda host: ["127.0.0.1"])
    client = GuardedClient(allowed, **options)
    return client.post(url, body, headers={"X-Id": "7"}, seconds=seconds, max_bytes=1000)


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_a_post_and_its_reply(site):
    site.page("/hook?a=1", "thanks", status=201, x_reply="yes")
    reply = post(f"http://hooks.test:{site.port}/hook?a=1")
    assert (reply.status, reply.body, reply.truncated) == (201, b"thanks", False)
    assert reply.headers["x-reply"] == "yes"
    [(headers, body)] = site.received
    assert (headers["Host"], headers["X-Id"], body) == (f"hooks.test:{site.port}", "7", b"hello")


def test_a_long_reply_is_cut(site):
    reply = post(site.bomb("/"))
    assert (reply.body, reply.truncated) == (b"a" * 1000, True)


def test_it_follows_no_redirect_and_uses_no_proxy(site, monkeypatch, silent_port):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{silent_port}")
    monkeypatch.setenv("no_proxy", "")
    assert post(site.redirect("/", "/other")).status == 302
    assert site.requests == ["/"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_name_for_a_private_address_is_blocked(site, address):
    with pytest.raises(BlockedError, match="SPENDCAP_ALLOWED_NETWORKS") as raised:
        post(f"http://inner.test:{site.port}/", allowed=[], resolver=lambda host: [address])
    assert (raised.value.sent, site.requests) == (False, [])


def test_it_connects_to_the_address_that_it_checked(site):
    answers = iter([["127.0.0.1"], ["127.0.0.2"]])
    site.page("/")
    assert post(f"http://moving.test:{site.port}/", resolver=lambda _: next(answers)).status == 200
    assert list(answers) == [["127.0.0.2"]]


def test_a_private_address_is_no_fallback_for_an_allowed_one(private_site):
    with pytest.raises(RequestError, match="could not connect"):
        post(f"http://two.test:{private_site.port}/", resolver=lambda _: ["127.0.0.1", "127.0.0.2"])
    assert private_site.requests == []


def test_the_next_address_is_tried_when_one_refuses(private_site):
    url = f"http://two.test:{private_site.port}/"
    reply = post(url, allowed=["127.0.0.0/8"], resolver=lambda _: ["127.0.0.1", "127.0.0.2"])
    assert reply.status == 404


def test_an_unknown_name():
    def resolver(host):
        raise socket.gaierror("Name or service not known")

    with pytest.raises(RequestError, match=r"could not resolve nowhere\.test"):
        post("http://nowhere.test/", resolver=resolver)


def test_tls_is_checked_against_the_name():
    authority = trustme.CA()
    server, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("safe.test").configure_cert(server)
    authority.configure_trust(trust)
    with Site(tls=server) as site:
        site.page("/", "secret")
        assert post(f"https://safe.test:{site.port}/", ssl_context=trust).body == b"secret"
        with pytest.raises(RequestError, match="mismatch"):
            post(f"https://other.test:{site.port}/", ssl_context=trust)
        with pytest.raises(RequestError, match="CERTIFICATE_VERIFY_FAILED"):
            post(f"https://safe.test:{site.port}/")
        assert site.requests == ["/"]


def times_out(url, **options):
    """Whether the request had been sent when its time ran out."""
    with pytest.raises(DeadlineError) as raised:
        post(url, seconds=0.2, **options)
    return raised.value.sent


def test_the_deadline_covers_dns():
    never = threading.Event()
    assert not times_out("http://slow.test/", resolver=lambda _: never.wait(60) and [])
    never.set()


def test_the_deadline_covers_connecting():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        address = full.getsockname()
        with socket.create_connection(address):
            times_out(f"http://127.0.0.1:{address[1]}/")


def test_the_deadline_covers_tls(silent_port):
    assert not times_out(f"https://127.0.0.1:{silent_port}/")


def test_the_deadline_covers_sending(silent_port):
    assert times_out(f"http://127.0.0.1:{silent_port}/", body=bytes(32 * 2**20))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", head()], ids=["headers", "body"])
def test_the_deadline_covers_a_dripping_reply(site, start):
    assert times_out(site.drip("/", start))


def test_a_silent_server_is_given_up_before_a_long_deadline(silent_port, monkeypatch):
    monkeypatch.setattr(network, "IDLE_SECONDS", 0.25)
    with pytest.raises(RequestError, match="nothing came"):
        post(f"http://127.0.0.1:{silent_port}/", seconds=600)


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"SSH-2.0 secret\r\n\r\n", "not HTTP"),
        (head(content_length=50) + b"secret", "broke off"),
        (head(content_encoding="gzip") + b"secret", "damaged"),
        (head(content_encoding="gzip, gzip"), "Content-Encoding"),
    ],
)
def test_a_broken_reply_is_named_but_not_quoted(site, wire, cause):
    with pytest.raises(RequestError, match=cause) as raised:
        post(site.route("/", lambda out: out.write(wire)))
    assert raised.value.sent
    assert "secret" not in str(raised.value)
