"""One tenant's ledger in memory, decided by the same rules as the server's."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from math import ceil

from spendcap import errors
from spendcap.rules import claims
from spendcap.rules.amounts import USD, Labels, Units, decimals_of, to_json, to_number, to_units
from spendcap.rules.bodies import CapBody, SettleBody, SpendBody
from spendcap.rules.caps import Cap, Line, in_force
from spendcap.rules.claims import Claim
from spendcap.rules.decision import Ask, Refusal, decide
from spendcap.rules.operations import Prices, read_open, read_settle, with_model
from spendcap.rules.prices import listed_price
from spendcap.rules.windows import Calendar


@dataclass
class FakeTenant:
    decimals: Callable[[str], int]
    calendar: Calendar = field(default_factory=Calendar)
    frozen: bool = False
    caps: dict[str, Cap] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)

    def set_cap(self, name: str, body: CapBody) -> None:
        places = decimals_of(body["meter"], self.decimals, field="meter")
        self.caps[name] = Cap(
            name=name,
            meter=body["meter"],
            amount=to_units(body["amount"], places, field="amount"),
            period=body["period"],
            mode=body.get("mode", "enforce"),
            match=with_model(body.get("match", {}), field="match"),
            per=body.get("per") or "",
        )

    def open(self, body: SpendBody, key: str, now: datetime, *, spend: bool) -> Claim:
        asked = read_open(uuid.uuid4().hex, body, key, self.decimals, _prices(now), spend=spend)
        for claim in self.claims.values():
            if key and claim.idempotency_key == key:
                if claim.request_digest != asked.request_digest:
                    raise errors.IdempotencyConflictError("the key was used for another request")
                return claim
        granted = asked.ask.amounts if asked.force else self._grant(asked.ask, asked.labels, now)
        claim = asked.grant(granted, now)
        if says := asked.settlement(granted):
            claim = claims.settle(claim, says, None, usd_capped=self._usd_capped(claim))
        return self.keep(claim)

    def settle(self, claim: Claim, body: SettleBody, now: datetime) -> Claim:
        said = read_settle(claim.id, body, self.decimals, _prices(now))
        capped = self._usd_capped(claim)
        return self.keep(claims.settle(claim, said.says, said.price, usd_capped=capped))

    def keep(self, claim: Claim) -> Claim:
        self.claims[claim.id] = claim
        return claim

    def expire(self, now: datetime) -> None:
        for claim in self.claims.values():
            if claim.state == "held" and claim.expires_at <= now:
                self.keep(claims.expire(claim))

    def lines(self, labels: Labels, at: datetime) -> Iterator[Line]:
        """There are no counters to keep: each line is summed from the claims."""
        for cap in in_force(self.caps.values()):
            line = Line(cap, cap.window(self.calendar, at), cap.value_of(labels))
            for claim in self.claims.values():
                counts = cap.covers(claim.labels) and cap.value_of(claim.labels) == line.value
                if counts and line.window.covers(claim.created_at):
                    spent = (claim.settled or {}).get(cap.meter, 0)
                    line = line.moved(spent, claim.held.get(cap.meter, 0))
            yield line

    def _grant(self, ask: Ask, labels: Labels, now: datetime) -> Units:
        if self.frozen:
            raise errors.TenantFrozenError("the tenant is frozen")
        lines = [line for line in self.lines(labels, now) if line.cap.covers(labels)]
        decision = decide(ask, lines)
        if not isinstance(decision, Refusal):
            return decision.amounts
        line, cap = decision.line, decision.line.cap
        if decision.unknown_price:
            raise errors.UnknownPriceError(f"the claim has no price, and cap {cap.name} is on usd")
        show = partial(to_json, decimals=self.decimals(cap.meter))
        raise errors.BudgetExceededError(
            f"cap {cap.name} has {show(line.remaining)} of {show(line.limit)} {cap.meter} left",
            requested=to_number(ask.amounts.get(cap.meter, 0), self.decimals(cap.meter)),
            line=line.describe(show),
            retry_after=ceil((line.resets_at - now).total_seconds()) if line.resets_at else None,
        )

    def _usd_capped(self, claim: Claim) -> bool:
        return any(cap.meter == USD and cap.covers(claim.labels) for cap in self.caps.values())


def _prices(now: datetime) -> Prices:
    return lambda model, provider: listed_price(model, provider, now)
