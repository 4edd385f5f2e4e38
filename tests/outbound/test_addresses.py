"""The address table and URL rules, as pure functions: nothing here opens a socket."""

from ipaddress import ip_address, ip_network

import pytest

from spendcap.errors import InvalidError
from spendcap.outbound.addresses import may_reach, parse_url, reachable

NOT_PUBLIC = [
    "0.0.0.0",
    "10.1.2.3",
    "100.64.0.1",
    "127.0.0.1",
    "127.255.0.9",
    "168.63.129.16",
    "169.254.169.254",
    "172.16.0.1",
    "172.31.255.255",
    "192.0.0.8",
    "192.0.2.1",
    "192.168.1.1",
    "198.19.0.1",
    "224.0.0.1",
    "240.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "::7f00:1",
    "::ffff:127.0.0.1",
    "::ffff:100.64.0.1",
    "::ffff:0:7f00:1",
    "64:ff9b::7f00:1",
    "64:ff9b:1::1",
    "2002:7f00:1::",
    "2002:a9fe:a9fe::",
    "2001::1",
    "2001:db8::1",
    "fc00::1",
    "fd00:ec2::254",
    "fe80::1%eth0",
    "ff02::1",
]
PUBLIC = [
    "1.1.1.1",
    "100.63.255.255",
    "100.128.0.0",
    "172.15.255.255",
    "172.32.0.0",
    "223.255.255.255",
    "2606:4700::1111",
    "2001:4860:4860::8888",
    "::ffff:8.8.8.8",
    "64:ff9b::808:808",
]


@pytest.mark.parametrize("address", NOT_PUBLIC + PUBLIC)
def test_only_public_addresses_may_be_reached(address):
    assert may_reach(ip_address(address)) is (address in PUBLIC)


@pytest.mark.parametrize(
    ("address", "opened"),
    [("10.1.2.3", True), ("::ffff:10.1.2.3", True), ("10.2.0.1", False), ("::1", False)],
)
def test_an_allowed_network_opens_only_itself(address, opened):
    assert may_reach(ip_address(address), [ip_network("10.1.0.0/16")]) is opened


def test_of_a_names_addresses_the_reachable_are_kept_in_order():
    found = ["10.2.0.1", "10.1.0.9", "fe80::1%eth0", PUBLIC[0]]
    assert reachable(found, [ip_network("10.1.0.0/16")]) == ["10.1.0.9", PUBLIC[0]]


@pytest.mark.parametrize(
    ("typed", "normal"),
    [
        (" HTTP://Example.COM:80 \n", "http://example.com/"),
        ("https://example.com/a/../b c?q=é#top", "https://example.com/b%20c?q=%C3%A9"),
        ("https://bücher.example", "https://xn--bcher-kva.example/"),
        ("http://[::1]:8000/x", "http://[::1]:8000/x"),
    ],
)
def test_urls_are_put_in_normal_form(typed, normal):
    assert str(parse_url(typed)) == normal


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("example.com/page", "http://"),
        ("file:///page.html", "http://"),
        ("ftp://example.com/", "http://"),
        ("http:///page", "host"),
        ("http://ann:secret@example.com/", "password"),
        ("http://example.com:99999/", "port"),
        ("http://example.com/a\r\nHost: x", "not a valid URL"),
        ("http://[::1/", "not a valid URL"),
        ("http://example.com/\ud800", "not a valid URL"),
        pytest.param("http://example.com/" + "a" * 4096, "4096", id="long"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(InvalidError, match=cause):
        parse_url(url)
