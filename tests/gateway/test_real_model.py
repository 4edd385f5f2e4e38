"""A real model streams through the gateway. `tests/metering/test_real_model.py` has the set-up."""

import anthropic
import openai
import pytest

from tests.metering.test_real_model import MODEL, URL, counted

pytestmark = pytest.mark.skipif(not URL, reason="needs LLAMA_SERVER_URL")


def test_the_ledgers_tokens_are_the_servers_own_count(shop):
    shop.put_upstream(url=URL, key="", default_output_tokens=24)
    shop.admin.put(f"/prices/{MODEL}", json={"input": 1, "output": 2}).raise_for_status()
    shop.cap(1)
    gpt = shop.enter_context(openai.OpenAI(base_url=f"{shop.url}/v1", api_key=shop.secret))
    claude = shop.enter_context(anthropic.Anthropic(base_url=shop.url, api_key=shop.secret))
    ask, before = {"model": MODEL, "stream": True}, counted()
    messages = [{"role": "user", "content": "Tell me a long story about Zürich 🚋."}]
    assert len(list(gpt.chat.completions.create(**ask, messages=messages))) > 3
    assert len(list(gpt.responses.create(**ask, input="Why do rivers bend?"))) > 3
    assert len(list(claude.messages.create(**ask, messages=messages, max_tokens=10))) > 3
    with gpt.chat.completions.create(**ask, messages=messages) as left:
        next(left)
    shop.closed_claim(left.response)

    worked, wrote = (now - then for now, then in zip(counted(), before, strict=True))
    claims, ledger = shop.claims(), shop.counted()
    cached = sum(claim["cache_read_tokens"] or 0 for claim in claims)
    print(f"ledger: {ledger}, {cached} cached; server: {worked} in, {wrote} out")
    assert [(claim["estimated"], claim["overrun"]) for claim in claims] == [(False, {})] * 4
    assert (ledger["input_tokens"] - cached, ledger["output_tokens"]) == (worked, wrote)
