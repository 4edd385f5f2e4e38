"""A real model behind llama.cpp's server, which keeps its own count of the tokens.

Start `llama-server -m MODEL.gguf --metrics`, and name it in `LLAMA_SERVER_URL`. Nothing else may
use it during the run.
"""

import os
import re
from decimal import Decimal

import anthropic
import httpx2
import openai
import pytest

from spendcap import services
from spendcap.direct import DirectClient

URL = os.environ.get("LLAMA_SERVER_URL", "").rstrip("/")
pytestmark = pytest.mark.skipif(not URL, reason="needs LLAMA_SERVER_URL")

MODEL = "local-model"


def counted():
    """The prompt tokens that the server worked through, and the tokens that it wrote."""
    text = httpx2.get(f"{URL}/metrics", trust_env=False).raise_for_status().text
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(float(re.search(rf"^llamacpp:{name} (\S+)", text, re.M)[1])) for name in names]


def test_the_ledgers_tokens_are_the_servers_own_count(transactional_db):
    services.put_price(MODEL, input=1, cache_read="0.1", output=2)
    with DirectClient() as client:
        acme = client.tenant("acme")
        acme.save()
        acme.set_cap("all", meter="usd", amount=1, period="lifetime")
        before = counted()
        with httpx2.Client(transport=acme.transport()) as http:
            gpt = openai.OpenAI(base_url=f"{URL}/v1", api_key="none", http_client=http)
            claude = anthropic.Anthropic(base_url=URL, api_key="none", http_client=http)
            for stream, topic in ((False, "rivers"), (True, "Zürich 🚋")):
                messages = [{"role": "user", "content": f"Tell me about {topic}."}]
                ask = {"model": MODEL, "stream": stream}
                list(gpt.chat.completions.create(**ask, messages=messages, max_tokens=12))
                list(gpt.responses.create(**ask, input=f"Why {topic}?", max_output_tokens=16))
                list(claude.messages.create(**ask, messages=messages, max_tokens=10))

    worked, wrote = (now - then for now, then in zip(counted(), before, strict=True))
    rows = [row.as_rule() for row in services.put_tenant("acme")[0].claims.all()]
    inputs, outputs, cached = (
        sum(row.counts.get(name, 0) for row in rows)
        for name in ("input_tokens", "output_tokens", "cache_read_tokens")
    )
    print(f"ledger: {inputs} in ({cached} cached), {outputs} out; server: {worked}, {wrote}")
    assert len(rows) == 6
    assert not any(row.estimated or row.overran for row in rows)
    assert (inputs - cached, outputs) == (worked, wrote)  # Its count leaves its cache out.
    dollars = Decimal(sum(row.settled["usd"] for row in rows)) / 10**9
    assert dollars == (worked + Decimal("0.1") * cached + 2 * wrote) / 10**6
