"""The decision: how much of a claim its caps allow."""

from collections.abc import Sequence

from msgspec import Struct

from spendcap.rules.amounts import ATTEMPTS, OUTPUT_TOKENS, USD, Units, divide_up
from spendcap.rules.caps import Line


class Ask(Struct, frozen=True):
    amounts: Units
    minimum: Units = {}
    # The claim stated no amounts, so it names every meter, at 0.
    names_every_meter: bool = False
    # `usd` is the price of the tokens, in `amounts` and in `minimum` alike.
    priced: bool = False
    # It states usage or a model, has no `usd`, and no price is known for all of it.
    unpriced: bool = False

    def names(self, meter: str) -> bool:
        if meter == ATTEMPTS:
            return self.amounts[ATTEMPTS] > 0  # 0 continues an attempt already counted
        return self.names_every_meter or meter in self.amounts

    def least(self, meter: str) -> int:
        return self.minimum.get(meter, self.amounts.get(meter, 0))


class Grant(Struct, frozen=True):
    amounts: Units
    would_refuse: Sequence[Line] = ()  # shadow caps


class Refusal(Struct, frozen=True):
    line: Line
    unknown_price: bool = False


def decide(ask: Ask, lines: Sequence[Line]) -> Grant | Refusal:
    """Grant all of the claim's meters or none. `lines` are the caps that cover its labels."""
    granted = dict(ask.amounts)
    refusing: list[Line] = []
    would_refuse: list[Line] = []
    for line in lines:
        meter, enforced = line.cap.meter, line.cap.mode == "enforce"
        if ask.unpriced and meter == USD and enforced:
            return Refusal(line, unknown_price=True)
        if not ask.names(meter):
            continue
        remaining = line.remaining
        if remaining == 0 or remaining < ask.least(meter):
            (refusing if enforced else would_refuse).append(line)
        elif enforced and remaining < granted.get(meter, 0):
            granted[meter] = remaining
    if refusing:
        return Refusal(max(refusing, key=lambda line: line.window.end))
    if ask.priced and granted != ask.amounts:
        granted[OUTPUT_TOKENS], granted[USD] = on_price_line(ask, granted)
    return Grant(granted, would_refuse)


def on_price_line(ask: Ask, room: Units) -> tuple[int, int]:
    """The most output that fits, between the priced minimum and the priced request."""
    least_tokens, least_usd = ask.least(OUTPUT_TOKENS), ask.least(USD)
    token_span, usd_span = ask.amounts[OUTPUT_TOKENS] - least_tokens, ask.amounts[USD] - least_usd
    extra = room[OUTPUT_TOKENS] - least_tokens
    if usd_span:
        extra = min(extra, (room[USD] - least_usd) * token_span // usd_span)
    return least_tokens + extra, least_usd + divide_up(extra * usd_span, token_span)
