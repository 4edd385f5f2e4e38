"""Every kind of metered call, made as a user of each SDK would make it."""

from decimal import Decimal

import genai_prices
import typesafe_sdk

from tests.client.providers import CLAUDE, EMBEDDER, GPT, HELLO

CHAT = {"model": GPT, "messages": HELLO, "max_completion_tokens": 50}
RESPONSE = {"model": GPT, "input": HELLO, "max_output_tokens": 50}
MESSAGE = {"model": CLAUDE, "messages": HELLO, "max_tokens": 50}


def _stream_message(claude):
    with claude.messages.stream(**MESSAGE) as stream:
        return stream.get_final_text()


CALLS = {
    "chat": lambda gpt, _: gpt.chat.completions.create(**CHAT),
    "chat stream": lambda gpt, _: list(gpt.chat.completions.create(**CHAT, stream=True)),
    "response": lambda gpt, _: gpt.responses.create(**RESPONSE),
    "response stream": lambda gpt, _: list(gpt.responses.create(**RESPONSE, stream=True)),
    "embedding": lambda gpt, _: gpt.embeddings.create(model=EMBEDDER, input=["One", "Two"]),
    "message": lambda _, claude: claude.messages.create(**MESSAGE),
    "message stream": lambda _, claude: _stream_message(claude),
}


def judge_sdk(judge, transport):
    return typesafe_sdk.TypeSafeClient(base_url=judge.url, api_key=judge.key, transport=transport)


def ask_judge(sdk, state="Buy now!"):
    return sdk.system_one(state, {"spam": {"type": "noul", "instructions": "Is this spam?"}})


def listed_cost(billed):
    """What the provider would charge, worked out by genai-prices and not by spendcap."""
    total = Decimal(0)
    for model, inputs, outputs, read, written in billed:
        usage = genai_prices.Usage(
            input_tokens=inputs,
            output_tokens=outputs,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        provider = "anthropic" if model == CLAUDE else "openai"
        total += genai_prices.calc_price(usage, model, provider_id=provider).total_price
    return total
