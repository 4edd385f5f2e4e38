"""Everything that can be asked of one tenant."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from spendcap.client._attempt import DEFAULT_OUTPUT_TOKENS, Metering
from spendcap.client._claim import Claim
from spendcap.client._claimant import Claimant
from spendcap.client._records import Budget, BudgetLine, ClaimRecord, Job, Usage, read
from spendcap.client._spend_cap import TenantSpendCap
from spendcap.client._transport import Inner, MeteringTransport
from spendcap.client._wire import (
    AmountLike,
    Call,
    Json,
    checked_amount,
    checked_amounts,
    create,
    encode,
    moment,
    post,
    segment,
    stated,
    usage_body,
    usage_query,
)
from spendcap.errors import InvalidError
from spendcap.rules.amounts import Labels
from spendcap.rules.windows import Period

JOB_POLL_SECONDS = 0.25


class TenantBase:
    """What a sync and an async tenant have in common: the parts that wait for nothing."""

    def __init__(self, claimant: Claimant) -> None:
        self._claimant = claimant
        self._path = claimant.path
        self._connection = claimant.session.connection

    def transport(
        self,
        *,
        provider: str | None = None,
        default_output_tokens: int = DEFAULT_OUTPUT_TOKENS,
        min_output_tokens: int | None = None,
        estimate_input: Callable[[dict[str, Any]], int] | None = None,
        allow_unmetered: bool = False,
        inner: Inner | None = None,
    ) -> MeteringTransport:
        """An httpx2 transport that puts an OpenAI, Anthropic or judge SDK under the caps.

        With `min_output_tokens`, a request's output limit is lowered to what the budget can
        still afford, but no further than that. `inner` does the sending.
        """
        metering = Metering(
            claimant=self._claimant,
            provider=provider,
            default_output_tokens=default_output_tokens,
            min_output_tokens=min_output_tokens,
            estimate_input=estimate_input,
            allow_unmetered=allow_unmetered,
        )
        return MeteringTransport(self._claimant.session, metering, inner)

    def spend_cap(self, *, model: str | None = None, provider: str | None = None) -> TenantSpendCap:
        """An object with `SpendCap`'s `claim()` and `settle(n)`, backed by the tenant's caps."""
        return TenantSpendCap(self._claimant, stated(model=model, provider=provider))


class Tenant(TenantBase):
    """One tenant's caps, claims and jobs. Made by `Client.tenant`; safe to share among threads."""

    def claim(
        self,
        /,
        *,
        labels: Labels | None = None,
        model: str | None = None,
        provider: str | None = None,
        minimum: Mapping[str, AmountLike] | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        details: Mapping[str, int] | None = None,
        price_context: Mapping[str, str] | None = None,
        request_id: str | None = None,
        ttl_seconds: int | None = None,
        on_expiry: Literal["book", "release"] | None = None,
        **amounts: AmountLike,
    ) -> Claim:
        """Hold `amounts`, each named by its meter, or raise `BudgetExceededError`."""
        body = usage_body(
            amounts,
            minimum=checked_amounts(minimum or {}, "minimum") or None,
            labels=labels,
            model=model,
            provider=provider,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            details=details,
            price_context=price_context,
            request_id=request_id,
            ttl_seconds=ttl_seconds,
            on_expiry=on_expiry,
        )
        return self._claimant.claim(body)

    def spend(
        self,
        /,
        *,
        labels: Labels | None = None,
        model: str | None = None,
        provider: str | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        details: Mapping[str, int] | None = None,
        price_context: Mapping[str, str] | None = None,
        request_id: str | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
        **amounts: AmountLike,
    ) -> ClaimRecord | None:
        """Claim and settle at once. `force` books spend that already happened, past any cap.

        Returns None if the server is away and the spend will be booked when it is back.
        """
        body = usage_body(
            amounts,
            labels=labels,
            model=model,
            provider=provider,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            details=details,
            price_context=price_context,
            request_id=request_id,
            force=force or None,
        )
        return self._claimant.spend(body, idempotency_key)

    def get_claim(self, claim_id: str) -> ClaimRecord:
        """A claim or spend as it now stands, or `NotFoundError`."""
        path = f"{self._path}/claims/{segment(claim_id, 'claim_id')}"
        return read(ClaimRecord, self._connection.get(path))

    def find_claim(self, *, request_id: str) -> ClaimRecord | None:
        """The newest claim or spend that has the provider's `request_id`, if there is one."""
        if not request_id:  # It would filter nothing, and so find another call's claim.
            raise InvalidError("must not be empty", field="request_id")
        found = self._connection.results(f"{self._path}/claims", {"request_id": request_id})
        return next((read(ClaimRecord, claim) for claim in found), None)

    def budget(
        self, *, at: datetime | None = None, labels: Labels | None = None
    ) -> list[BudgetLine]:
        """A line for each cap. `labels` picks whose counter a `per` cap shows."""
        query = stated(at=moment(at, "at")) | {f"label.{k}": v for k, v in (labels or {}).items()}
        return read(Budget, self._connection.get(f"{self._path}/budget", query))["caps"]

    def usage(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        meter: str | None = None,
        interval: str | None = None,
        group_by: str | Sequence[str] = (),
    ) -> list[Usage]:
        """What was spent, summed by meter, `interval` and the labels in `group_by`."""
        query = usage_query(since, until, meter, interval, group_by)
        rows = self._connection.results(f"{self._path}/usage", query)
        return [read(Usage, row) for row in rows]

    def save(
        self,
        *,
        name: str | None = None,
        time_zone: str | None = None,
        month_starts_on: int | None = None,
        plan: str | None = None,
        frozen: bool | None = None,
    ) -> None:
        """Create the tenant, or change the fields given. Needs an admin key."""
        body = stated(
            name=name,
            time_zone=time_zone,
            month_starts_on=month_starts_on,
            plan=plan,
            frozen=frozen,
        )
        self._connection.send(Call("PUT", self._path, encode(body)))

    def set_cap(
        self,
        name: str,
        *,
        meter: str,
        amount: AmountLike,
        period: Period,
        mode: Literal["enforce", "shadow"] | None = None,
        match: Labels | None = None,
        per: str | None = None,
        alert_at: Sequence[int] | None = None,
    ) -> None:
        """Create or replace the cap called `name`. Needs an admin key."""
        body = stated(
            meter=meter,
            amount=checked_amount(meter, amount, "amount"),
            period=period,
            mode=mode,
            match=match,
            per=per,
            alert_at=alert_at,
        )
        self._connection.send(Call("PUT", self._cap_path(name), encode(body)))

    def delete_cap(self, name: str) -> None:
        self._connection.send(Call("DELETE", self._cap_path(name)))

    def start_job(
        self,
        /,
        kind: Literal["fetch", "crawl", "judge"],
        *,
        labels: Labels | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queue a job. `fields` are those of its kind, such as `urls` or `questions`."""
        body = self._claimant.labelled(stated(kind=kind, labels=labels, **fields))
        call = create(f"{self._path}/jobs", body, idempotency_key)
        return read(Job, self._connection.send(call))

    def job(self, job_id: str) -> Job:
        return read(Job, self._connection.get(self._job_path(job_id)))

    def jobs(self, *, limit: int = 100) -> list[Job]:
        """The tenant's jobs, newest first."""
        found = islice(self._connection.results(f"{self._path}/jobs"), limit)
        return [read(Job, job) for job in found]

    def job_results(self, job_id: str) -> list[Json]:
        """The pages or judgements that the job has so far."""
        return list(self._connection.results(f"{self._job_path(job_id)}/results"))

    def cancel_job(self, job_id: str) -> Job:
        call = post(f"{self._job_path(job_id)}/cancel", {})
        return read(Job, self._connection.send(call))

    def wait_for_job(self, job_id: str, *, timeout: float = 600) -> Job:
        """The job once it has finished. After `timeout` seconds, `TimeoutError`; it runs on."""
        deadline = time.monotonic() + timeout
        while still_waiting(job := self.job(job_id), deadline):
            time.sleep(JOB_POLL_SECONDS)
        return job

    def _cap_path(self, name: str) -> str:
        return f"{self._path}/caps/{segment(name, 'name')}"

    def _job_path(self, job_id: str) -> str:
        return f"{self._path}/jobs/{segment(job_id, 'job_id')}"


def still_waiting(job: Job, deadline: float) -> bool:
    if not job.finished and time.monotonic() >= deadline:
        raise TimeoutError(f"job {job.id} is still {job.state}")
    return not job.finished
