"""websockets, which the SDKs' realtime APIs use. What a session costs cannot be seen from here."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from websockets.client import ClientProtocol

from spendcap.client._instrument.meter import Hook, as_request, meter_for
from spendcap.client._instrument.paid import is_paid


def _asking(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def connect(protocol: Any) -> Any:
        handshake = original(protocol)
        url = f"https://{handshake.headers['Host']}{handshake.path}"
        headers = list(handshake.headers.raw_items())
        meter = meter_for("GET", url, headers)
        if meter and is_paid(request := as_request("GET", url, headers)):
            meter.admit(request)
        return handshake

    return connect


def hooks() -> list[Hook]:
    return [(ClientProtocol, "connect", _asking)]
