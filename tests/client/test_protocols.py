"""Requests and replies of every shape, through a transport whose provider is a function."""

import gzip
import json
from itertools import pairwise

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spendcap.metering import old_estimate as estimate
from spendcap.metering.old_replies import EventReply
from spendcap.metering.protocols import Chat, is_free, provider_of
from tests.client.providers import CLAUDE, EMBEDDER, GPT, HELLO, chat


@pytest.fixture
def send(acme, client, fake, slug):
    """Posts a request, has it answered with `reply`, and returns its claim."""

    def send(path, request, **reply):
        inner = httpx2.MockTransport(lambda _: httpx2.Response(200, **reply))
        with httpx2.Client(transport=acme.transport(inner=inner)) as http:
            response = http.post(f"http://provider.invalid{path}", json=request)
        assert response.content == httpx2.Response(200, **reply).content
        assert client.flush()
        return fake.claims(slug)[-1]

    return send


@pytest.mark.parametrize(
    "reply",
    [
        {"html": "<h1>Welcome</h1>"},
        {"json": []},
        {"json": {"usage": {"prompt_tokens": -5, "completion_tokens": 1}}},
        {"json": {"usage": {"prompt_tokens": "many", "completion_tokens": 1}}},
        {"json": {"usage": {"prompt_tokens": 2**70, "completion_tokens": 1}}},
        {"json": {"usage": {"total_tokens": 5}}},
        {"json": {"model": 7, "usage": {"prompt_tokens": 5, "completion_tokens": 1}}},
        {"content": b"[" * 100_000},
    ],
)
def test_a_reply_with_unusable_usage_arrives_and_books_the_hold(send, reply):
    claim = send("/v1/chat/completions", {"model": GPT, "messages": HELLO}, **reply)
    assert (claim.estimated, claim.settled) == (True, claim.granted)


def test_a_real_zero_is_not_taken_for_missing(send):
    usage = {"prompt_tokens": 0, "completion_tokens": 0}
    claim = send("/v1/chat/completions", {"model": GPT, "messages": HELLO}, json={"usage": usage})
    assert (claim.estimated, claim.settled["usd"]) == (False, 0)


def test_the_model_that_answered_sets_the_price(send):
    reply = {"model": "gpt-4o-mini", "usage": {"prompt_tokens": 10**6, "completion_tokens": 0}}
    claim = send("/v1/chat/completions", {"model": GPT, "messages": HELLO}, json=reply)
    assert str(claim.settled["usd"]) == "0.15"


def test_anthropics_compaction_is_added(send):
    step = {"input_tokens": 100, "output_tokens": 10}
    steps = [{"type": "compaction", **step}, {"type": "message", **step}]
    request = {"model": CLAUDE, "messages": HELLO, "max_tokens": 50}
    claim = send("/v1/messages?beta=true", request, json={"usage": {**step, "iterations": steps}})
    assert (claim.settled["input_tokens"], claim.settled["output_tokens"]) == (200, 20)


@pytest.mark.parametrize("odd", [{"stream_options": 1, "stream": True}, {"tools": 1}, {"n": "2"}])
def test_a_malformed_request_is_the_providers_to_reject(send, odd):
    assert send("/v1/chat/completions", {"model": GPT, **odd}, json={}).state == "settled"


def test_a_compressed_request_is_read_and_rewritten(acme):
    def answer(request):
        return httpx2.Response(200, json=[json.loads(request.read()), dict(request.headers)])

    content = gzip.compress(json.dumps({"model": GPT, "stream": True}).encode())
    with httpx2.Client(transport=acme.transport(inner=httpx2.MockTransport(answer))) as http:
        url = "http://provider.invalid/v1/chat/completions"
        body, headers = http.post(url, content=content, headers={"Content-Encoding": "gzip"}).json()
        unreadable = http.post(url, content=content)
    assert (body["stream_options"], body["model"]) == ({"include_usage": True}, GPT)
    assert "content-encoding" not in headers
    assert unreadable.json()["error"]["code"] == "unmetered"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 900)), st.booleans())
def test_a_stream_reads_the_same_however_it_is_cut_up(newline, cuts, hide_usage):
    events = chat({"model": GPT, "stream": True, "stream_options": {"include_usage": True}}, 20, 9)
    lines = [": keep-alive", *(f"data: {json.dumps(event)}" for event in events[:-1])]
    sent = "".join(line + newline * 2 for line in [*lines, "data: [DONE]"]).encode()
    reply = EventReply(Chat({}), hide_usage=hide_usage)
    cuts = [0, *sorted(cuts), len(sent)]
    passed = b"".join(reply.feed(sent[a:b]) for a, b in pairwise(cuts))
    passed += reply.end()
    assert (reply.reading.final, reply.reading.usage["completion_tokens"]) == (True, 9)
    if hide_usage:
        assert (passed.count(b"data:"), b"usage" in passed) == (4, False)
    else:
        assert passed == sent


@pytest.mark.parametrize("text", ["", "plain " * 100, "日本語🧢" * 100])
def test_text_is_estimated_at_no_less_than_a_token_a_byte(text):
    body = {"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}
    assert estimate.prompt_tokens(body) > len(text.encode())


def test_an_image_is_not_estimated_by_its_size():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}
    assert 5000 < estimate.prompt_tokens({"messages": [{"content": [image]}]}) < 5100


@pytest.mark.parametrize(
    ("url", "model", "expected"),
    [
        ("https://api.openai.com/v1/chat/completions", GPT, "openai"),
        ("https://x.openai.azure.com/openai/deployments/d/chat/completions", GPT, "azure"),
        ("https://openrouter.ai/api/v1/chat/completions", "openai/gpt-4o", "openrouter"),
        ("http://gateway.invalid/v1/embeddings", EMBEDDER, "openai"),
        ("http://gateway.invalid/v1/chat/completions", CLAUDE, None),
    ],
)
def test_whose_prices_apply(url, model, expected):
    assert provider_of(httpx2.URL(url), model, Chat({})) == expected


@pytest.mark.parametrize(
    ("method", "path", "headers", "free"),
    [
        ("POST", "/v1/moderations", {}, True),
        ("POST", "/v1/responses/r1/cancel", {}, True),
        ("POST", "/v1/files", {}, True),
        ("POST", "/v1/vector_stores/vs_1/files", {}, False),
        ("POST", "/v1/messages/batches", {}, False),
        ("POST", "/v1/responses/compact", {}, False),
        ("GET", "/v1/realtime", {"Upgrade": "websocket"}, False),
    ],
)
def test_what_is_free(method, path, headers, free):
    assert is_free(httpx2.Request(method, f"http://p.invalid{path}", headers=headers)) is free
