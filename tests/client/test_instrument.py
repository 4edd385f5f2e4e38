"""`instrument()` under each library that it hooks."""

import asyncio
import contextvars
import json
import socket
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import aiohttp
import boto3
import botocore.config
import botocore.exceptions
import httpx
import httpx2
import pytest
import requests
import websockets.asyncio.client
import websockets.sync.client
import websockets.sync.server

from spendcap import BudgetExceededError, UnmeteredError
from spendcap.client import refusal, tenant
from tests.client.calls import CHAT
from tests.client.conftest import booked, cap, estimated, line
from tests.client.more_providers import BEDROCK_CLAUDE, NOVA
from tests.client.providers import HELLO

PATH = "/v1/chat/completions"
CONVERSE = {"modelId": NOVA, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
CLAUDES = {"anthropic_version": "bedrock-2023-05-31", "messages": HELLO, "max_tokens": 50}
INVOKE = {"modelId": BEDROCK_CLAUDE, "body": json.dumps(CLAUDES)}


@pytest.fixture(autouse=True)
def instrumented(client, acme):
    with client.instrument() as instrumented:
        yield instrumented


def post_sync(library):
    def post(url, body):
        response = library.post(url, json=body, timeout=20)
        response.raise_for_status()
        return response.headers, response.text

    return post


def post_async(library):
    async def post(url, body):
        async with library.AsyncClient(timeout=20) as http:
            response = (await http.post(url, json=body)).raise_for_status()
        return response.headers, response.text

    return lambda *args: asyncio.run(post(*args))


async def post_aiohttp(url, body):
    session = aiohttp.ClientSession(raise_for_status=True, headers={"X-Title": "Café"})
    async with session, session.post(url, json=body) as response:
        return response.headers, await response.text()


POSTS = {
    "httpx2": post_sync(httpx2),
    "httpx2 async": post_async(httpx2),
    "httpx": post_sync(httpx),
    "httpx async": post_async(httpx),
    "requests": post_sync(requests),
    "aiohttp": lambda *args: asyncio.run(post_aiohttp(*args)),
}
FAILURES = (httpx2.HTTPError, httpx.HTTPError, requests.RequestException, aiohttp.ClientError)
with_each_library = pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)


def refused(call, *args, **kwargs):
    with pytest.raises((*FAILURES, BudgetExceededError, UnmeteredError)) as raised:
        call(*args, **kwargs)
    return refusal(raised.value)


def counts(acme):
    return {meter: amount for meter, amount in booked(acme).items() if meter != "usd"}


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@with_each_library
def test_calls_are_booked_and_stop_at_the_cap(post, acme, slug, provider):
    cap(acme, attempts=2)
    with tenant(slug, user="42"):
        headers, text = post(provider.url + PATH, CHAT)
        _, events = post(provider.url + PATH, CHAT | {"stream": True})
        assert refused(post, provider.url + PATH, CHAT).limit == "attempts"
    assert ("One two three" in text, "[DONE]" in events) == (True, True)
    assert (counts(acme), estimated(acme)) == (provider.tally, {})
    assert acme.get_claim(headers["Spendcap-Claim"]).labels["user"] == "42"


@with_each_library
def test_a_paid_call_for_nobody_is_refused(post, provider):
    assert "outside any `with tenant" in refused(post, provider.url + PATH, CHAT).detail
    assert provider.bodies == []


@with_each_library
def test_other_traffic_is_untouched(post, acme, provider):
    for path in ("/channels/1/messages", "/surveys/1/responses", "/orders"):
        post(provider.url + path, {"text": "Hi"})
    assert (len(provider.bodies), booked(acme)) == (3, {})


@with_each_library
def test_a_failure_costs_an_attempt_only_if_it_was_sent(
    post, acme, client, slug, provider, closed_port
):
    provider.faults.append(500)
    with tenant(slug):
        for url in (provider.url, closed_port):
            assert refused(post, url + PATH, CHAT) is None
    assert client.flush()
    assert (booked(acme), line(acme).held) == ({"attempts": 1}, 0)


@pytest.mark.parametrize("url", ["api.openai.com/v1/novelties", "aiplatform.googleapis.com/v1/x:y"])
def test_at_a_providers_host_what_is_not_understood_is_refused(url, client, slug):
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200)))
    with tenant(slug):
        assert http.post(f"https://{url}").status_code == 402
        assert http.post("https://storage.googleapis.com/upload").status_code == 200
        with client.instrument(ignore=[url.partition("/")[0]]):
            assert http.post(f"https://{url}").status_code == 200


def test_urllib_fails_loudly(slug, provider):
    with tenant(slug), pytest.raises(UnmeteredError, match="urllib"):
        urllib.request.urlopen(provider.url + PATH, json.dumps(CHAT).encode())
    urllib.request.urlopen(provider.url + "/orders", b"{}").close()
    assert provider.bodies == [{}]


@pytest.fixture
def realtime():
    with websockets.sync.server.serve(lambda peer: peer.send("Hi"), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def listen(url):
    with websockets.sync.client.connect(url) as peer:
        return peer.recv()


async def listen_async(url):
    async with websockets.asyncio.client.connect(url) as peer:
        return await peer.recv()


@pytest.mark.parametrize("hear", [listen, lambda url: asyncio.run(listen_async(url))])
def test_an_sdks_websocket_needs_leave_and_counts_an_attempt(hear, realtime, client, acme, slug):
    with tenant(slug):
        assert hear(f"{realtime}/chat") == "Hi"
        with pytest.raises(UnmeteredError, match="allow_unmetered"):
            hear(f"{realtime}/v1/realtime?model=gpt-realtime")
        with client.instrument(allow_unmetered=True):
            assert hear(f"{realtime}/v1/realtime?model=gpt-realtime") == "Hi"
    assert booked(acme) == {"attempts": 1}


def test_a_grpc_channel_to_a_provider_fails_loudly(client, instrumented, monkeypatch):
    instrumented.undo()
    grpc = SimpleNamespace(secure_channel=str, aio=SimpleNamespace(secure_channel=str))
    vars(grpc).update(__name__="grpc", __spec__=ModuleSpec("grpc", None))
    monkeypatch.setitem(sys.modules, "grpc", grpc)
    monkeypatch.delitem(sys.modules, "spendcap.client._instrument.on_grpc", raising=False)
    with client.instrument():
        for module in (grpc, grpc.aio):
            assert module.secure_channel("pubsub.googleapis.com:443")
            for target in ("dns:///us-central1-aiplatform.googleapis.com:443", "api.x.ai"):
                with pytest.raises(UnmeteredError, match="gRPC"):
                    module.secure_channel(target)


def test_tasks_keep_their_tenant_and_a_thread_needs_it_carried(client, acme, slug, provider):
    async def call(user):
        with tenant(slug, user=user):
            task = asyncio.create_task(post_aiohttp(provider.url + PATH, CHAT))
        await task

    async def main():
        await asyncio.gather(call("a"), call("b"))

    asyncio.run(main())
    call_sync = (POSTS["httpx2"], provider.url + PATH, CHAT)
    with tenant(slug, user="c"), ThreadPoolExecutor() as threads:
        assert isinstance(threads.submit(refused, *call_sync).result(), UnmeteredError)
        threads.submit(contextvars.copy_context().run, *call_sync).result()
    by_user = acme.usage(meter="attempts", group_by="user")
    assert {row.group["user"]: row.amount for row in by_user} == {"a": 1, "b": 1, "c": 1}


def test_a_default_tenant_pays_until_it_is_undone(client, acme, slug, provider, instrumented):
    with client.instrument(default_tenant=slug):
        POSTS["httpx"](provider.url + PATH, CHAT)
    assert refused(POSTS["httpx"], provider.url + PATH, CHAT)
    instrumented.undo()
    POSTS["httpx"](provider.url + PATH, CHAT)
    assert (booked(acme)["attempts"], len(provider.bodies)) == (1, 2)
    assert not hasattr(httpx.Client._transport_for_url, "__wrapped__")


class Wrapping(httpx2.BaseTransport):
    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        return self.inner.handle_request(request)


def test_a_tenants_own_transport_decides_and_meters_once(acme, provider):
    with acme.transport() as own, tenant("another"):
        for transport in (own, Wrapping(own)):
            httpx2.Client(transport=transport).post(provider.url + PATH, json=CHAT)
    assert counts(acme) == provider.tally
    assert provider.tally["attempts"] == 2


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_transport_works_in_either_librarys_client(library, acme, provider, instrumented):
    async def call():
        async with library.AsyncClient(transport=acme.transport()) as http:
            return await http.post(provider.url + PATH, json=CHAT)

    instrumented.undo()
    cap(acme, attempts=2)
    with library.Client(transport=acme.transport()) as http:
        replies = [asyncio.run(call()), *(http.post(provider.url + PATH, json=CHAT) for _ in "12")]
    assert [reply.status_code for reply in replies] == [200, 200, 402]
    assert (counts(acme), estimated(acme)) == (provider.tally, {})


def test_a_library_on_top_of_another_meters_once(acme, slug, provider):
    def through_requests(request):
        return httpx2.Response(200, json=requests.post(str(request.url), request.content).json())

    with acme.transport() as own, tenant(slug):
        for send in (through_requests, own.handle_request):
            httpx2.Client(transport=httpx2.MockTransport(send)).post(provider.url + PATH, json=CHAT)
    assert counts(acme) == provider.tally
    assert provider.tally["attempts"] == 2


def test_the_gateway_is_left_to_meter_by_itself(provider):
    url = f"{provider.url}/gateway/openai{PATH}"
    assert httpx2.post(url, json=CHAT, headers={"Authorization": "Bearer sc_x"}).status_code == 200


def test_an_aiohttp_stream_that_is_left_early_is_booked(acme, client, slug, provider):
    async def main():
        async with aiohttp.ClientSession() as session:
            async with session.post(provider.url + PATH, json=CHAT | {"stream": True}) as response:
                assert b"One" in await response.content.readline()
            await asyncio.sleep(0)

    provider.flowing.clear()
    with tenant(slug):
        asyncio.run(main())
    assert client.flush()
    assert (estimated(acme)["output_tokens"] > 0, line(acme).held) == (True, 0)


def bedrock_at(url, tries=2):
    config = botocore.config.Config(retries={"total_max_attempts": tries})
    session = boto3.Session("id", "secret", region_name="us-east-1")
    return closing(session.client("bedrock-runtime", endpoint_url=url, config=config))


BEDROCK = {
    "converse": lambda sdk: sdk.converse(**CONVERSE)["output"],
    "converse stream": lambda sdk: list(sdk.converse_stream(**CONVERSE)["stream"]),
    "invoke": lambda sdk: sdk.invoke_model(**INVOKE)["body"].read(),
    "invoke stream": lambda sdk: list(sdk.invoke_model_with_response_stream(**INVOKE)["body"]),
}


@pytest.mark.parametrize("call", BEDROCK.values(), ids=BEDROCK)
def test_bedrock_is_booked_for_each_try_and_stops_at_the_cap(call, acme, slug, provider):
    cap(acme, attempts=2)
    provider.faults.append(500)
    with bedrock_at(provider.url) as sdk, tenant(slug):
        assert "three" in str(call(sdk))
        with pytest.raises(BudgetExceededError):
            call(sdk)
    assert (counts(acme), estimated(acme)) == (provider.tally, {})
    assert booked(acme)["usd"] > 0


def test_a_bedrock_stream_flows_and_may_be_left_early(acme, client, slug, provider, closed_port):
    provider.flowing.clear()
    with tenant(slug):
        with bedrock_at(provider.url) as sdk:
            stream = sdk.converse_stream(**CONVERSE)["stream"]
            assert "One" in str(next(iter(stream)))
            assert line(acme).held > 0
            stream.close()
        with bedrock_at(closed_port, 1) as sdk, pytest.raises(botocore.exceptions.ConnectionError):
            sdk.converse(**CONVERSE)
    assert client.flush()
    assert (booked(acme)["attempts"], line(acme).held) == (1, 0)
    assert estimated(acme)["output_tokens"] > 0
