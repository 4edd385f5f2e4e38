"""A fake judge: the real wire format on a loopback port, with no model behind it."""

import json
import math
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Any, Self

import httpx2
from pydantic import BaseModel, Field, ValidationError

from spendcap.rules.questions import Content, Question
from spendcap.testing._fake_answers import answer

_ALIASES = {"jev-latest": "jev-1.14.0"}
_MAX_TOKENS = 64_000
_Reply = tuple[int, dict[str, Any]]


class _Request(BaseModel):
    model: str
    state: Content
    questions: Annotated[dict[str, Question], Field(min_length=1)]


@dataclass(frozen=True)
class _Fault:
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    garbled: bool = False
    seconds: float = 0
    hang_up: bool = False


class FakeJudge:
    """Serves `POST /v1/systemone` at `url` inside a `with` block.

    It bills an input token for every four bytes of a request and an output token for each
    question, and keeps its own tallies to compare a ledger with: `requests` (every POST, failed
    or not), `input_tokens`, `output_tokens` and `states` (those that were billed).

    `fail`, `garble`, `stall` and `hang_up` script the next requests, in the order of the calls.
    """

    def __init__(self, *, key: str = "fake-judge-key", port: int = 0) -> None:
        self.key = key
        self.requests = 0
        self.input_tokens = 0
        self.output_tokens = 0
        self.states: list[Content] = []
        self._faults: deque[_Fault] = deque()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.judge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, status: int, *, times: int = 1, retry_after: float | None = None) -> None:
        """Answer with an error, and bill nothing."""
        headers = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
        self._faults += [_Fault(status=status, headers=headers)] * times

    def garble(self, *, times: int = 1) -> None:
        """Bill, and reply with the usage but unreadable answers."""
        self._faults += [_Fault(garbled=True)] * times

    def stall(self, seconds: float, *, times: int = 1) -> None:
        """Bill, and reply only after `seconds`."""
        self._faults += [_Fault(seconds=seconds)] * times

    def hang_up(self, *, times: int = 1) -> None:
        """Bill, and close the connection without a reply."""
        self._faults += [_Fault(hang_up=True)] * times

    def _receive(self) -> _Fault:
        with self._lock:
            self.requests += 1
            return self._faults.popleft() if self._faults else _Fault()

    def _judge(self, body: bytes, fault: _Fault) -> _Reply:
        try:
            request = _Request.model_validate_json(body)
        except ValidationError as error:
            found = [
                {"loc": ["body", *e["loc"]], "msg": e["msg"], "type": e["type"]}
                for e in error.errors()
            ]
            return 422, {"detail": found}
        usage = {"input_tokens": math.ceil(len(body) / 4), "output_tokens": len(request.questions)}
        if usage["input_tokens"] > _MAX_TOKENS:
            return 400, {"detail": f"The request has more than {_MAX_TOKENS} tokens."}
        with self._lock:
            self.input_tokens += usage["input_tokens"]
            self.output_tokens += usage["output_tokens"]
            self.states.append(request.state)
        self._closing.wait(fault.seconds)
        answers = {
            name: {"type": question.type} if fault.garbled else answer(question, request.state)
            for name, question in request.questions.items()
        }
        model = _ALIASES.get(request.model, request.model)
        return 200, {"model": model, "answers": answers, "usage": usage}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    judge: FakeJudge


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    server_version = "spendcap-fake-judge"

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self._send(404, {"detail": "This is spendcap's fake judge."})
        model = {"name": "jev-latest", "description": "A fake.", "release_date": "2026-01-01"}
        return self._send(200, {"models": [model]})

    def do_POST(self) -> None:
        judge = self.server.judge
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = judge._receive()
        if self.path != "/v1/systemone":
            self._send(404, {"detail": "Not Found"})
        elif self.headers.get("Authorization") != f"Bearer {judge.key}":
            self._send(401, {"detail": "Invalid API key."})
        elif fault.status is not None:
            self._send(fault.status, {"detail": "A scripted failure."}, fault.headers)
        else:
            # The official client may compress its request; a Response knows how to undo that.
            body = httpx2.Response(200, headers=self.headers.items(), content=sent).content
            reply = judge._judge(body, fault)
            if not fault.hang_up:
                self._send(*reply)

    def _send(
        self, status: int, reply: dict[str, Any], headers: dict[str, str] | None = None
    ) -> None:
        body = json.dumps(reply).encode()
        with suppress(ConnectionError):  # the client gave up waiting
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("x-typesafe-request-id", f"fake-{uuid.uuid4().hex}")
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
