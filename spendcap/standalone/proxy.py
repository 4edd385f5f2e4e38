"""The public address, and the proxies between it and spendcap."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

# Some proxies add the port: 192.0.2.1:4711, or [2001:db8::1]:4711.
_WITH_PORT = re.compile(r"^(?:([0-9.]+)|\[(.*)\]):[0-9]+$")


def read_public_url(text: str) -> SplitResult:
    url = urlsplit(text.strip().rstrip("/").lower())
    origin = url.scheme in ("http", "https") and url.hostname and "@" not in url.netloc
    if text.strip() and (not origin or url.path or url.query or url.fragment):
        raise ImproperlyConfigured(
            f"SPENDCAP_URL must be like https://spend.example.com, with no path, not {text!r}"
        )
    return url


def client_address(request: HttpRequest) -> str | None:
    """Each proxy appends the address that it saw. What stands further left, anybody can write."""
    forwarded = request.headers.get("X-Forwarded-For", "").split(",")
    hops = [*forwarded, request.META.get("REMOTE_ADDR", "")]
    for hop in hops[-1 - settings.SPENDCAP_PROXIES :]:
        with suppress(ValueError):
            return str(ip_address(_WITH_PORT.sub(r"\1\2", hop.strip()).partition("%")[0]))
    return None
