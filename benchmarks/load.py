"""An HTTP load generator that is cheap enough to share the server's cores.

A caller is a generator: it yields requests, is sent each answer's body, and yields a number when
it has finished that many cycles.
"""

import re
import selectors
import socket
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Post(NamedTuple):
    path: str
    key: str
    body: str
    status: int
    idempotency_key: str = ""
    root: str = "/api/v1"

    def encode(self) -> bytes:
        once = f"Idempotency-Key: {self.idempotency_key}\r\n" if self.idempotency_key else ""
        return (
            f"POST {self.root}{self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{once}"
            f"Authorization: Bearer {self.key}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(self.body)}\r\n\r\n{self.body}"
        ).encode()


Caller = Generator[Post | int, bytes, None]

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass
class Tally:
    cycles: int = 0
    latencies: list[float] = field(default_factory=list)  # of whole cycles, in seconds


class _Connection:
    def __init__(self, port: int, caller: Caller) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.caller, self.tally, self.received = caller, Tally(), b""
        self.began = time.perf_counter()
        self._send(next(caller))

    def receive(self) -> None:
        data = self.socket.recv(1 << 20)
        if not data:
            raise ConnectionError("the server closed a connection")
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if len(body) < int(length[1]) if length else not body.endswith(b"\r\n0\r\n\r\n"):
            return
        if int(head[9:12]) != self.expected:
            raise RuntimeError(f"expected {self.expected}, got {self.received[:600]!r}")
        self.received = b""
        self._send(self.caller.send(body))

    def _send(self, step: Post | int) -> None:
        while isinstance(step, int):
            now = time.perf_counter()
            self.tally.cycles += step
            self.tally.latencies.append(now - self.began)
            self.began, step = now, next(self.caller)
        self.expected = step.status
        self.socket.sendall(step.encode())


def drive(port: int, callers: Sequence[Caller], seconds: float) -> list[Tally]:
    """Run each caller on a connection of its own. Any unexpected status stops the run."""
    deadline = time.perf_counter() + seconds
    connections = [_Connection(port, caller) for caller in callers]
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        while (left := deadline - time.perf_counter()) > 0:
            for ready, _ in selector.select(left):
                ready.data.receive()
    for connection in connections:
        connection.socket.settimeout(30)
        connection.socket.recv(1)  # its last request must not run into the next measurement
        connection.socket.close()
    return [connection.tally for connection in connections]
