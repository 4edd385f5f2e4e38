"""http.client, which urllib and urllib3 stand on. A paid call made that way is refused."""

from collections.abc import Callable
from functools import wraps
from http.client import HTTPConnection
from typing import Any

import httpx2

from spendcap.client._instrument.meter import Hook, meter_for
from spendcap.client._instrument.paid import is_paid
from spendcap.errors import UnmeteredError


def _refusing(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        # Through a proxy, either the tunnel or the target names the host.
        host = connection._tunnel_host or connection.host
        whole = f"https://{host}{url}" if url.startswith("/") else url
        # Neither headers nor body are known yet, so only the address can tell.
        if "/gateway/" not in url and meter_for(method, whole, ()):
            request = httpx2.Request(method, whole)
            if is_paid(request):
                raise UnmeteredError(
                    f"{method} {request.url.host}{request.url.path} costs money, and cannot be "
                    "metered through urllib, urllib3 or http.client. Use httpx, requests or "
                    "aiohttp, or name the host in instrument(ignore=[...])."
                )
        return original(connection, method, url, *args, **kwargs)

    return putrequest


def hooks() -> list[Hook]:
    return [(HTTPConnection, "putrequest", _refusing)]
