"""botocore, hooked where it sends each try, after signing."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import httpx2
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session

from spendcap.client._instrument.meter import Hook
from spendcap.client._instrument.on_urllib3 import RawStream, send_metered

_NOT_SENT = (
    exceptions.ConnectTimeoutError,
    exceptions.EndpointConnectionError,
    exceptions.ProxyConnectionError,
)


def _not_sent(error: Exception) -> bool:
    return isinstance(error, _NOT_SENT)


def _metering(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def send(session: Any, request: Any) -> Any:
        def send_ours(_: httpx2.Request) -> httpx2.Response:
            sent = original(session, request)
            # botocore has read all that it does not stream.
            body = RawStream(sent.raw) if request.stream_output else httpx2.ByteStream(sent.content)
            return httpx2.Response(
                sent.status_code,
                headers=httpx2.Headers(list(sent.headers.items()), encoding="latin-1"),
                stream=body,
            )

        reply = send_metered(request, send_ours, _not_sent)
        if reply is None:
            return original(session, request)
        return AWSResponse(request.url, reply.status, reply.headers, reply)

    return send


def hooks() -> list[Hook]:
    return [(URLLib3Session, "send", _metering)]
