from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from spendcap.rules.prices import _find, listed_price

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize("inputs", [1000, 200_000, 200_001, 900_000])
def test_every_listed_text_model_costs_what_the_library_says(inputs):
    usage = Usage(
        input_tokens=inputs, output_tokens=700, cache_read_tokens=300, cache_write_tokens=200
    )
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models[:40]:
            rates = model.get_prices(NOON)
            if _find(model.id, provider.id) is model and rates.input_mtok and rates.output_mtok:
                theirs = rates.calc_price(usage)["total_price"] * 10**9
                price = listed_price(model.id, provider.id, NOON)
                ours = price.of({"input_tokens": inputs, "output_tokens": 700}, 300, 200)
                assert 0 <= ours - theirs < 2, (provider.id, model.id)
                compared += 1
    assert compared > 300
