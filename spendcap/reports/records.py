"""Stored things as plain JSON, for the API's answers and the audit trail alike."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from spendcap import models
from spendcap.models.meters import decimals
from spendcap.rules.amounts import USD, Units, to_json
from spendcap.rules.claims import Claim
from spendcap.rules.shown import show

Record = dict[str, Any]
RATES = ("input", "output", "cache_read", "cache_write")


def amount(units: int, meter: str) -> int | str:
    return to_json(units, decimals(meter))


def amounts(units: Units) -> dict[str, int | str]:
    return {meter: to_json(each, decimals(meter)) for meter, each in units.items()}


@lru_cache(maxsize=256)  # the claims of a batch share their times
def moment(value: datetime | None) -> str | None:
    return value.astimezone(UTC).isoformat().replace("+00:00", "Z") if value else None


def tenant(row: models.Tenant) -> Record:
    return {
        "slug": row.slug,
        "name": row.name,
        "time_zone": row.time_zone,
        "month_starts_on": row.month_starts_on,
        "plan": row.plan.slug if row.plan else None,
        "frozen": row.frozen,
        "archived": row.archived,
    }


def plan(row: models.Plan) -> Record:
    return {"slug": row.slug, "name": row.name, "default": row.default}


def cap(row: models.Cap) -> Record:
    return {
        "name": row.name,
        "meter": row.meter,
        "amount": amount(row.amount, row.meter),
        "period": row.period,
        "mode": row.mode,
        "match": row.match,
        "per": row.per or None,
        "alert_at": row.alert_at,
        "overrides": {value: amount(units, row.meter) for value, units in row.overrides.items()},
        "unlabelled": row.unlabelled,
    }


def meter(row: models.Meter) -> Record:
    return {"name": row.name, "decimals": row.decimals, "unit": row.unit or None}


def price(row: models.Price) -> Record:
    rates = {name: getattr(row, name) for name in RATES}
    return {
        "model": row.model,
        "provider": row.provider or None,
        **{name: None if rate is None else amount(rate, USD) for name, rate in rates.items()},
        "details": {name: amount(rate, USD) for name, rate in (row.details or {}).items()},
        "tiers": {name: amount(factor, USD) for name, factor in (row.tiers or {}).items()},
        "same_as": row.same_as or None,
    }


def key(row: models.ApiKey) -> Record:
    return {
        "id": row.pk,
        "name": row.name,
        "role": row.role,
        "tenant": row.tenant.slug if row.tenant else None,
        "prefix": row.prefix,
        "created_at": moment(row.created_at),
        "expires_at": moment(row.expires_at),
        "revoked_at": moment(row.revoked_at),
        "last_used_at": moment(row.last_used_at),
        **(row.permit or {}),
        **({"plans": row.plans or None} if row.role == "provision" else {}),
    }


def upstream(row: models.Upstream) -> Record:
    return {
        "name": row.name,
        "url": row.url,
        "provider": row.provider or None,
        "default_output_tokens": row.default_output_tokens,
        "min_output_tokens": row.min_output_tokens,
        "has_key": bool(row.encrypted_key),
        "has_admin_key": bool(row.encrypted_admin_key),
    }


def top_up(row: models.TopUp) -> Record:
    return {
        "id": row.pk,
        "cap": row.cap_name,
        "meter": row.meter,
        "amount": amount(row.amount, row.meter),
        "labels": {row.per: row.value} if row.value else {},
        "reason": row.reason,
        "note": row.note,
        "created_at": moment(row.created_at),
        "expires_at": moment(row.expires_at),
    }


def adjustment(row: models.Adjustment) -> Record:
    return {
        "id": row.pk,
        "amounts": amounts(row.amounts),
        "labels": row.labels,
        "reason": row.reason,
        "note": row.note,
        "at": moment(row.at),
        "created_at": moment(row.created_at),
    }


def claim(each: Claim) -> Record:
    return show(each, decimals, to_json, moment)


def entry(row: models.Entry) -> Record:
    return {
        "id": row.pk,
        "claim": row.claim_id and str(row.claim_id),
        "adjustment": row.adjustment_id,
        "kind": row.kind,
        "meter": row.meter,
        "amount": amount(row.amount, row.meter),
        "labels": row.labels,
        "estimated": row.estimated,
        "priced_as": row.priced_as or None,
        "at": moment(row.at),
        "booked_at": moment(row.booked_at),
    }


def refusal(row: models.Refusal) -> Record:
    figures = {name: getattr(row, name) for name in ("cap", "spent", "held", "requested")}
    return {
        "code": row.code,
        "detail": row.detail,
        "count": row.count,
        "at": moment(row.last_at),
        "mode": "shadow" if row.shadow else "enforce",
        "name": row.cap_name or None,
        "source": row.source or None,
        "value": row.value or None,
        "meter": row.meter or None,
        **{name: None if n is None else amount(n, row.meter) for name, n in figures.items()},
        "labels": row.labels,
        "mixed": row.mixed,
    }


def audit_event(row: models.AuditEvent) -> Record:
    return {
        "id": row.pk,
        "at": moment(row.at),
        "actor": row.actor,
        "action": row.action,
        "kind": row.kind,
        "subject": row.subject,
        "tenant": row.tenant or None,
        "before": row.before,
        "after": row.after,
    }
