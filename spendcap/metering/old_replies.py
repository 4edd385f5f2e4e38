"""Reads the usage out of a reply while it passes through to the caller."""

import json
import re
from typing import Any

from spendcap.metering.protocols import Protocol, Reading

MAX_KEPT_BYTES = 256 * 2**20

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Reply:
    """A reply that is passed on unread. Its children read one that can state a usage."""

    def __init__(self) -> None:
        self.reading = Reading()

    def feed(self, chunk: bytes) -> bytes:
        """Take the provider's next bytes, and return the caller's."""
        return chunk

    def end(self) -> bytes:
        """The provider has sent everything. Return what is still owed to the caller."""
        return b""


class JsonReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._kept = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        if len(self._kept) < MAX_KEPT_BYTES:
            self._kept += chunk
        return chunk

    def end(self) -> bytes:
        self.reading.take(_parse(self._kept))
        self.reading.final = True
        self._kept.clear()
        return b""


class EventReply(Reply):
    """Server-sent events. Each is passed on with the chunk that brings its last byte."""

    def __init__(self, protocol: Protocol, *, hide_usage: bool) -> None:
        super().__init__()
        self._protocol = protocol
        self._hide_usage = hide_usage
        self._kept = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        searched = max(len(self._kept) - 3, 0)  # An event's end may straddle two chunks.
        self._kept += chunk
        ends = [found.end() for found in _EVENT_END.finditer(self._kept, searched)]
        if len(self._kept) > MAX_KEPT_BYTES:
            ends.append(len(self._kept))
        events = [bytes(self._kept[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        del self._kept[: max(ends, default=0)]
        return b"".join(map(self._read, events))

    def end(self) -> bytes:
        return self._read(bytes(self._kept))

    def _read(self, raw: bytes) -> bytes:
        data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))
        if data.strip() == b"[DONE]":
            self.reading.final = True
        if not isinstance(event := _parse(data), dict):
            return raw
        if not self.reading.final:
            self._protocol.read_event(event, self.reading)
        if not self._hide_usage or "usage" not in event:
            return raw
        # Asking for usage adds a last chunk with no choices, and a null to all the others.
        if event["usage"] is None:
            del event["usage"]
            return b"data: %s\n\n" % json.dumps(event, separators=(",", ":")).encode()
        return raw if event.get("choices") or event.get("error") else b""


def _parse(data: bytes | bytearray) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
