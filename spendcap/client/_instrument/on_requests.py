"""requests, hooked where its adapter sends."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import httpx2
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from spendcap.client._instrument.meter import Hook
from spendcap.client._instrument.on_urllib3 import RawStream, send_metered


def _not_sent(error: Exception) -> bool:
    """requests has one error for a connection that was never made and for one that broke."""
    cause = error.args[0] if isinstance(error, requests.ConnectionError) and error.args else None
    return isinstance(getattr(cause, "reason", None), ConnectTimeoutError | ProxyError)


def _metering(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def send(adapter: HTTPAdapter, request: Any, *args: Any, **kwargs: Any) -> Any:
        def send_ours(_: httpx2.Request) -> httpx2.Response:
            raw = original(adapter, request, *args, **kwargs).raw
            headers = httpx2.Headers(list(raw.headers.items()), encoding="latin-1")
            return httpx2.Response(raw.status, headers=headers, stream=RawStream(raw))

        reply = send_metered(request, send_ours, _not_sent)
        if reply is None:
            return original(adapter, request, *args, **kwargs)
        return adapter.build_response(request, reply)

    return send


def hooks() -> list[Hook]:
    return [(HTTPAdapter, "send", _metering)]
