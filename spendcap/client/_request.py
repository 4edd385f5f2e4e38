"""Reads the JSON of an SDK's request, and writes a changed one."""

import email.parser
import email.policy
import json
from typing import Any

import httpx2

from spendcap.client._wire import Json
from spendcap.errors import UnmeteredError


def read_body(request: httpx2.Request) -> Json:
    """The request's JSON object. `typesafe-sdk` may compress it, or send it beside images."""
    content_type = request.headers.get("Content-Type", "")
    try:
        # httpx2 offers its decompression only through a response.
        content = httpx2.Response(200, headers=request.headers, content=request.content).content
        if content_type.startswith("multipart/"):
            content = _first_part(content_type, content)
        body = json.loads(content)
    except (httpx2.DecodingError, ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise UnmeteredError("has a body that is not a JSON object")
    return body


def with_body(request: httpx2.Request, body: Json) -> httpx2.Request:
    """A copy of the request. The original is left alone, as the SDK may send it again."""
    headers = request.headers.copy()
    for name in ("Content-Length", "Content-Encoding", "Transfer-Encoding"):
        headers.pop(name, None)
    content = json.dumps(body, separators=(",", ":")).encode()
    changed = httpx2.Request(request.method, request.url, headers=headers, content=content)
    changed.extensions = request.extensions  # Shared: `anthropic` sets a stream's timeout later.
    return changed


def _first_part(content_type: str, content: bytes) -> Any:
    parser = email.parser.BytesParser(policy=email.policy.HTTP)
    message = parser.parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + content)
    return next((part.get_payload(decode=True) for part in message.iter_parts()), None) or b""
