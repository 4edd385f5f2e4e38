"""What the metering transport adds to a call, besides its two requests to the server.

The provider and the server are functions with fixed answers, so only the client's work is timed.
It needs no server: `python -m benchmarks.transport` runs it alone.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import httpx2

from spendcap.client import Client

URL = "https://api.openai.com/v1/chat/completions"
TOKENS = {"input_tokens": 2500, "output_tokens": 200}
CLAIM = {
    "id": "00000000-0000-8000-8000-000000000000",
    "state": "held",
    "granted": {"attempts": 1, "usd": "0.03", **TOKENS},
    "settled": None,
    "overrun": {},
    "truncated": False,
    "estimated": False,
    "labels": {"model": "gpt-4o"},
    "created_at": "2026-01-01T00:00:00Z",
    "expires_at": "2026-01-01T00:10:00Z",
}
# Twenty turns of 500 bytes.
PROMPT = [{"role": role, "content": "word " * 100} for role in ("user", "assistant") * 10]
REPLY = {
    "id": "chat-1",
    "model": "gpt-4o-2024-08-06",
    "choices": [{"index": 0, "message": {"content": "word " * 200}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 2500, "completion_tokens": 200, "total_tokens": 2700},
}


def own_time(*_: object) -> None:
    provider = _answering(REPLY)
    with Client("http://spendcap.invalid", "key", transport=_answering(CLAIM)) as client:
        tenant = client.tenant("acme")

        def cycle() -> None:
            tenant.claim(model="gpt-4o", **TOKENS).settle(**TOKENS)  # type: ignore[arg-type]

        def call(transport: httpx2.BaseTransport) -> Callable[[], object]:
            request = {"model": "gpt-4o", "messages": PROMPT, "max_completion_tokens": 500}
            return partial(httpx2.Client(transport=transport).post, URL, json=request)

        cases = (call(provider), cycle, call(tenant.transport(inner=provider)))
        rounds = [[_cpu_ms(case) for case in cases] for _ in range(15)]
    bare, requests, metered = map(median, zip(*rounds, strict=True))
    print(
        f"| the transport's own CPU for a 10 kB prompt (and {requests:.2f} ms to send a claim and "
        f"a settle) | | {metered - bare - requests:.2f} | | target: under 1 ms |"
    )


def _answering(answer: object) -> httpx2.MockTransport:
    content, headers = json.dumps(answer).encode(), {"Content-Type": "application/json"}
    return httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=content))


def _cpu_ms(case: Callable[[], object], times: int = 40) -> float:
    start = time.process_time()
    for _ in range(times):
        case()
    return (time.process_time() - start) * 1000 / times


if __name__ == "__main__":
    own_time()
