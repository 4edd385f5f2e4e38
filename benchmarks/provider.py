"""A fake of OpenAI's chat completions that costs next to nothing: every answer is ready made.

usage: python -m benchmarks.provider PORT

A stream has 50 events, each in an HTTP chunk of its own. They come without a pause, unless the
request says "slowly": then there is one every two seconds, for as long as the caller stays.
"""

import asyncio
import json
import re
import sys

import uvloop

EVENTS = 50
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-2024-08-06"}
_USAGE = {"prompt_tokens": 20, "completion_tokens": EVENTS, "total_tokens": 20 + EVENTS}


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _event(usage: object = None, **choice: object) -> bytes:
    choices = [{"index": 0, "finish_reason": None, **choice}] if choice else []
    fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
    return _chunk(json.dumps(_HEAD | fields))


def _plain() -> bytes:
    message = {"role": "assistant", "content": "word " * EVENTS}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    body = json.dumps(_HEAD | {"object": "chat.completion", "choices": choices, "usage": _USAGE})
    head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


PLAIN, WORD = _plain(), _event(delta={"content": "word "})
START = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
END = [_event(delta={}, finish_reason="stop"), _event(_USAGE), _chunk("[DONE]"), b"0\r\n\r\n"]
STREAM = [START, *[WORD] * (EVENTS - 3), *END]


class Provider(asyncio.Protocol):
    received = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not ended or (length and len(body) < int(length[1])):
            return
        self.received = b""
        if b"slowly" in body:
            self.transport.write(START)
            self.drip()
        else:
            self.transport.writelines(STREAM if b"include_usage" in body else [PLAIN])

    def drip(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(WORD)
            asyncio.get_running_loop().call_later(2, self.drip)


async def serve(port: int) -> None:
    loop = asyncio.get_running_loop()
    await (await loop.create_server(Provider, "127.0.0.1", port, backlog=2048)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
