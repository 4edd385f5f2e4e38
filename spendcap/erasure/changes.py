"""Writing what an erasure changes, under the tenant's lock."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Q
from msgspec import json

from spendcap.db import idempotency
from spendcap.db.database import Database, Writes
from spendcap.db.locks import LockedTenant
from spendcap.ledger.counting import stale_counters
from spendcap.ledger.locked import load_one
from spendcap.models import Cap, Claim, Counter, Entry, Tally
from spendcap.models.base import Idempotent
from spendcap.rules.amounts import Labels, Units
from spendcap.rules.caps import SHARED
from spendcap.rules.erasing import Eraser
from spendcap.setup import overrides
from spendcap.setup.renames import rename_cap

Fields = Mapping[str, Any]


def update(rows: Sequence[Any], fields_of: Callable[[Any], Fields]) -> int:
    """Give each row its new fields, with one statement for all that change alike."""
    alike: dict[bytes, tuple[Fields, list[Any]]] = {}
    for row in rows:
        new = {name: value for name, value in fields_of(row).items() if getattr(row, name) != value}
        if new and isinstance(row, Idempotent) and row.request_digest:
            # A digest can confirm a guess, and a key may hold the value. A claim's id is its key's.
            key = "" if isinstance(row, Claim) else idempotency.hidden(row.idempotency_key)
            new |= {"idempotency_key": key, "request_digest": ""}
        if new:
            alike.setdefault(json.encode(new), (new, []))[1].append(row.pk)
    return sum(
        type(rows[0]).objects.filter(pk__in=ids).update(**new) for new, ids in alike.values()
    )


def relabel(eraser: Eraser, tenant: LockedTenant, rows: Sequence[Claim | Entry]) -> int:
    """Relabel claims or entries, and move what they count for to the counters of their new labels.

    So every counter agrees with the ledger after each commit, whatever its cap matches.
    """
    moves: list[tuple[Labels, Labels, datetime, Units, Units]] = []
    for row in rows:
        if (new := eraser.labels(row.labels)) == row.labels:
            continue
        if isinstance(row, Entry):
            moves.append((row.labels, new, row.at, {row.meter: row.amount}, {}))
        elif row.state == "held":
            moves.append((row.labels, new, row.created_at, {}, row.granted))
    if moves:
        counters = load_one(tenant, [each for move in moves for each in move[:2]]).counters
        for before, after, at, spent, held in moves:
            counters.move(before, at, _negated(spent), _negated(held))
            counters.move(after, at, spent, held)
        moved, emptied = counters.rows(), defaultdict(list)
        Database().write(Writes().add(Counter, moved))
        for counter in moved:
            if counter.value != SHARED and not (counter.spent or counter.held):
                emptied[counter.tally_id].append(counter.value)
        for tally_id, values in emptied.items():
            Counter.objects.filter(tally=tally_id, value__in=values).delete()
        drop_drafts(tenant.id)
    return update(rows, lambda row: {"labels": eraser.labels(row.labels)})


def drop_drafts(tenant_id: int) -> None:
    """They count on entries that never change."""
    drafts = Tally.objects.filter(Q(tenant=tenant_id) | Q(tenant=None)).exclude(draft_of="")
    drafts.update(draft_of="")


def delete_idle(counters: Sequence[Counter]) -> int:
    """One that is in force and counts something is that of a person who has come back."""
    idle = Q(tally__cap=None, tally__draft_of="") | Q(spent=0, held=0)
    return Counter.objects.filter(idle, pk__in=[each.pk for each in counters]).delete()[0]


def rewrite_caps(eraser: Eraser, actor: str, caps: Sequence[Cap]) -> int:
    """The tenant's own caps. The audit trail's turn comes later, so a rename may be noted."""
    changed = 0
    for old in caps:
        new = Cap.objects.get(pk=old.pk)
        new.match = eraser.labels(old.match)
        new.overrides = {eraser.value_of(old.per, value): n for value, n in old.overrides.items()}
        if new.match != old.match:
            new.save(update_fields=["match"])
            stale_counters.delete_for_caps([(old, new)])
        overrides.store([(old, new)])
        if (name := eraser.cap_name(old.name)) != old.name:
            rename_cap(new, name, actor=actor)
        changed += (name, new.match, new.overrides) != (old.name, old.match, old.overrides)
    return changed


def _negated(units: Mapping[str, int]) -> dict[str, int]:
    return {meter: -amount for meter, amount in units.items()}
