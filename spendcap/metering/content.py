"""Reads the body of a request: a JSON object, or a form with files."""

import email.parser
import email.policy
import json
from typing import Any

from spendcap.errors import UnmeteredError
from spendcap.metering import Json


def parse(data: bytes | bytearray) -> Any:
    """None, if it is not JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def write(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def read_object(content: bytes) -> Json:
    if not isinstance(body := parse(content), dict):
        raise UnmeteredError("has a body that is not a JSON object")
    return body


def read_form(content_type: str, content: bytes) -> tuple[Json, list[bytes]]:
    """A multipart form's fields and its files. A part that is JSON gives its own fields."""
    parser = email.parser.BytesParser(policy=email.policy.HTTP)
    message = parser.parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + content)
    fields: Json = {}
    files = []
    for part in message.iter_parts():
        data: Any = part.get_payload(decode=True) or b""
        if part.get_content_type() == "application/json":
            fields |= read_object(data)
        elif part.get_filename() is None:
            name = part.get_param("name", header="Content-Disposition")
            fields[str(name)] = data.decode(errors="replace")
        else:
            files.append(data)
    return fields, files
