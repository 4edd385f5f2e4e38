"""Telling the operator that a provider rejects an upstream's key."""

from datetime import timedelta

from django.utils import timezone

from spendcap.models import Alert, Upstream
from spendcap.rules.amounts import ATTEMPTS


def alert_key_rejected(upstream: str, header: str) -> None:
    """Once a day, and again after the upstream was changed. `header` is how the key was sent."""
    now, row = timezone.now(), Upstream.objects.filter(name=upstream).first()
    if row is None:
        return
    day = now.replace(hour=0, minute=0, second=0, microsecond=0)
    alert = Alert(
        kind="upstream",
        cap_name=upstream,
        value=header,
        window_start=max(day, row.changed_at),
        window_end=day + timedelta(days=1),
        created_at=now,
        meter=ATTEMPTS,
        period="day",
        threshold=0,
        cap=0,
        spent=0,
    )
    Alert.objects.bulk_create([alert], ignore_conflicts=True)
