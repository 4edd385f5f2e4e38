"""What a finished call is booked as. Dollars are at the rates of genai-prices 0.4.0."""

import io
import wave
from decimal import Decimal

import pytest

from spendcap import services
from spendcap.direct import DirectClient
from tests.metering import exchanges as x
from tests.metering.conftest import Program

plain = pytest.mark.parametrize("streamed", [False])

SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
OPEN_PAGE = {"type": "web_search_call", "action": {"type": "open_page"}}
GROUNDED = {"groundingMetadata": {"webSearchQueries": ["one", "two"]}}
SEARCHING = {"contents": x.CONTENTS, "tools": [{"google_search": {}}]}

# The address, the request, the reply, and the dollars.
EXACT = {
    "thinking that only the total shows": (
        f"{x.GOOGLE}/openai/chat/completions",
        x.ask("gemini-2.5-flash"),
        x.chat(1000, 100, total_tokens=5100),
        "0.01055",
    ),
    "audio in": (
        x.CHAT,
        x.ask("gpt-audio-mini"),
        x.chat(10_020, 100, prompt_tokens_details={"audio_tokens": 10_000, "text_tokens": 20}),
        "0.100252",
    ),
    "one-hour cache writes": (
        x.MESSAGES,
        x.ask_claude(),
        x.message(
            10,
            100,
            cache_creation_input_tokens=100_000,
            cache_creation={"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 0},
        ),
        "0.60153",
    ),
    "answered at a dearer tier": (
        x.CHAT,
        x.ask("gpt-5.4", service_tier="auto"),
        x.chat(10_000, 1000, head={"service_tier": "priority"}),
        "0.08",
    ),
    "answered at a lower tier than asked for": (
        x.CHAT,
        x.ask("gpt-5.4", service_tier="priority"),
        x.chat(10_000, 1000, head={"service_tier": "default"}),
        "0.04",
    ),
    "a listed tier that no code names": (
        x.CHAT,
        x.ask("gpt-5.4", service_tier="fast"),
        x.chat(10_000, 1000),
        "0.08",
    ),
    "a stated cost": (
        x.OPENROUTER,
        x.ask("openai/gpt-4o-mini", tools=[{"type": "openrouter:web_search"}]),
        x.chat(900, 70, cost=0.010177),
        "0.010177",
    ),
    "a stated cost, with one's own key": (
        x.OPENROUTER,
        x.ask("openai/gpt-4o-mini:nitro"),
        x.chat(9, 7, cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
        "0.021",
    ),
    "a model as its maker spells it": (
        x.OPENROUTER,
        x.ask("anthropic/claude-sonnet-4-5"),
        x.chat(1000, 100),
        "0.0045",
    ),
    "a search tool among the input": (
        x.RESPONSES,
        x.ask_response(input=[{"type": "additional_tools", "tools": [{"type": "web_search"}]}]),
        x.response(1000, 100, SEARCH, OPEN_PAGE, SEARCH),
        "0.0235",
    ),
    "a file search": (
        x.RESPONSES,
        x.ask_response(tools=[{"type": "file_search", "vector_store_ids": ["v"]}]),
        x.response(1000, 100, {"type": "file_search_call"}),
        "0.006",
    ),
    "Anthropic's searches": (
        x.MESSAGES,
        x.ask_claude(tools=[{"type": "web_search_20250305", "name": "web_search"}]),
        x.message(1000, 100, server_tool_use={"web_search_requests": 3}),
        "0.0345",
    ),
    "read from and written to the cache": (
        x.CHAT,
        x.ask(),
        x.chat(
            2000,
            0,
            words=0,
            prompt_tokens_details={"cached_tokens": 1990, "cache_write_tokens": 1990},
        ),
        "0.005",
    ),
    "Gemini's thoughts": (
        x.gemini_url(),
        {"contents": x.CONTENTS},
        x.gemini(1000, 100, thoughtsTokenCount=4000),
        "0.01055",
    ),
    "Gemini's cache, on Vertex": (
        x.gemini_url(base=f"{x.VERTEX}/google"),
        {"contents": x.CONTENTS},
        x.gemini(1000, 100, cachedContentTokenCount=900, trafficType="ON_DEMAND"),
        "0.000307",
    ),
    "Gemini 2, billed for each grounded prompt": (
        x.gemini_url(),
        SEARCHING,
        x.gemini(1000, 100, candidate=GROUNDED),
        "0.03555",
    ),
    "Gemini 3, billed for each query": (
        x.gemini_url("gemini-3-flash-preview"),
        SEARCHING,
        x.gemini(1000, 100, candidate=GROUNDED),
        "0.0288",
    ),
    "Anthropic on Vertex": (
        f"{x.VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:rawPredict",
        {"messages": x.HELLO, "max_tokens": 100},
        x.message(1000, 100),
        "0.0045",
    ),
    "Azure, by the deployment in the path": (
        "https://acme.openai.azure.com/openai/deployments/gpt-4o/chat/completions",
        {"messages": x.HELLO},
        x.chat(1000, 100),
        "0.0035",
    ),
    "OpenAI on Bedrock": (
        "https://bedrock-mantle.us-east-1.api.aws/openai/v1/responses",
        x.ask_response(model="openai.gpt-5.5"),
        x.response(1000, 100),
        "0.0088",
    ),
    "compaction": (
        f"{x.RESPONSES}/compact",
        {"model": "gpt-4o", "input": "Hello"},
        x.response(1000, 100),
        "0.0035",
    ),
}


@pytest.mark.parametrize("case", EXACT)
def test_the_ledger_has_what_the_provider_bills(program, case):
    *exchange, dollars = EXACT[case]
    claim = program.call(*exchange)
    assert (claim.settled["usd"], claim.estimated) == (Decimal(dollars), False)
    assert program.response.headers["Spendcap-Claim"] == claim.id
    assert claim.request_id in ("chat-1", "resp-1", "msg-1", "gem-1")


def test_tokens_are_booked_once_and_in_full(program):
    claim = program.call(*EXACT["thinking that only the total shows"][:3])
    assert claim.settled["output_tokens"] == 4100
    claim = program.call(*EXACT["read from and written to the cache"][:3])
    assert claim.settled["input_tokens"] == 2000


@pytest.mark.parametrize(
    "exchange",
    [
        (x.CHAT, x.ask(), x.chat(1000, 100, head={"service_tier": "unheard-of"})),
        (x.CHAT, x.ask(), x.chat(1000, 100, head={"model": "unlisted"})),
        (x.CHAT, x.ask(web_search_options={}), x.chat(1000, 100)),
        (x.CHAT, x.ask(tools=[{"type": "new_thing"}]), x.chat(1000, 100)),
        (x.OPENROUTER, x.ask("openai/gpt-4o", plugins=[{"id": "web"}]), x.chat(1000, 100)),
    ],
)
def test_a_cost_that_may_be_incomplete_is_estimated(program, exchange):
    claim = program.call(*exchange)
    assert (claim.settled["usd"], claim.estimated) == (Decimal("0.0035"), True)


def test_a_paid_model_that_answers_for_a_free_one_fills_the_cap(program):
    program.cap("0.01")
    answer = x.chat(10, 10, cost=0.0051, head={"model": "acme/unlisted"})
    for _ in range(20):
        program.call(x.OPENROUTER, x.ask("deepseek/deepseek-r1:free"), answer)
    assert (len(program.sent), program.refusal["code"]) == (2, "budget_exceeded")


def test_both_attempts_of_a_fallback_are_held_for_and_booked(program):
    other = "claude-opus-4-6"
    steps = [
        {"type": "message", "model": x.CLAUDE, "input_tokens": 1000, "output_tokens": 50},
        {"type": "fallback_message", "model": other, "input_tokens": 1000, "output_tokens": 100},
    ]
    request = x.ask_claude(fallbacks=[{"model": other}])
    program.call(x.MESSAGES, request, x.message(1000, 100, other, iterations=steps))
    assert [
        (c.model, c.granted["output_tokens"], c.settled["attempts"], str(c.settled["usd"]))
        for c in program.claims
    ] == [(x.CLAUDE, 1000, 1, "0.00375"), (other, 1000, 0, "0.0075")]

    program.call(x.MESSAGES, request, x.message(1000, 100))
    assert [claim.state for claim in program.claims[2:]] == ["settled", "released"]


def test_an_image_that_a_tool_drew_is_booked_at_its_own_model(program):
    request = x.ask_response(tools=[{"type": "image_generation"}])
    image = {"type": "image_generation_call", "quality": "low"}
    drawn = {"image_gen": {"input_tokens": 100, "output_tokens": 4000}}
    program.call(x.RESPONSES, request, x.response(1000, 100, image, tool_usage=drawn))
    program.call(x.RESPONSES, request, x.response(1000, 100, image))
    text, told, _, guessed = program.claims
    assert (text.settled["usd"], told.settled["usd"]) == (Decimal("0.0035"), Decimal("0.1605"))
    assert (told.model, told.estimated, guessed.estimated) == ("gpt-image-1", False, True)
    assert 0 < guessed.settled["usd"] < guessed.granted["usd"]


@plain
def test_images_speech_transcripts_and_embeddings(program):
    def cost(url, body, whole, **more):
        claim = program.call(url, body, x.Answer(whole, []), **more)
        assert not claim.estimated
        return str(claim.settled["usd"])

    usage = {"usage": {"input_tokens": 100, "output_tokens": 4000}}
    prompt = {"model": "gpt-image-1", "prompt": "A cat"}
    assert cost(f"{x.OPENAI}/images/generations", prompt, usage) == "0.1605"
    assert cost(f"{x.OPENAI}/audio/speech", {"model": "tts-1", "input": "a" * 1000}, {}) == "0.015"

    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000 * 10))
    form = {"data": {"model": "whisper-1"}, "files": {"file": ("a.wav", sound.getvalue())}}
    heard = {"text": "Hi", "usage": {"type": "duration", "seconds": 10}}
    assert cost(f"{x.OPENAI}/audio/transcriptions", None, heard, form=form) == "0.001"

    url, text = f"{x.GOOGLE}/models/gemini-embedding-001:embedContent", {"content": x.CONTENTS[0]}
    assert cost(url, text, {"usageMetadata": {"promptTokenCount": 1000}}) == "0.00015"


def test_an_admins_price_for_a_deployment_beats_the_model_that_answers(
    transactional_db, streamed, is_async
):
    services.put_price("eu-chat", input=10, output=30)
    with DirectClient() as client:
        program = Program(client, streamed=streamed, is_async=is_async)
        url = "https://acme.openai.azure.com/openai/deployments/eu-chat/chat/completions"
        program.call(url, x.ask("eu-chat"), x.chat(10_000, 1000, head={"model": "gpt-4"}))
        claim = program.tenant.find_claim(request_id="chat-1")
        assert program.tenant.find_claim(request_id="chat-2") is None
    assert (claim.settled["usd"], claim.priced_by) == (Decimal("0.13"), "admin")
    assert (claim.labels["model"], claim.model, claim.provider) == ("eu-chat", "gpt-4", "azure")
