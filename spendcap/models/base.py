"""What several tables share."""

from collections.abc import Iterable

from django.db import models
from django.db.models.functions import Coalesce

# NULLs never collide in a unique index, so the platform's rows count as tenant 0 there.
TENANT_OR_PLATFORM = Coalesce("tenant", 0, output_field=models.BigIntegerField())


def choices(values: Iterable[str]) -> list[tuple[str, str]]:
    return [(value, value) for value in values]


def rule(name: str, condition: models.Q) -> models.CheckConstraint:
    return models.CheckConstraint(name=f"spendcap_{name}", condition=condition)


def once_per_key(table: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(
        TENANT_OR_PLATFORM,
        "idempotency_key",
        condition=~models.Q(idempotency_key=""),
        name=f"spendcap_{table}_once_per_key",
    )


class Idempotent(models.Model):
    """An object that remembers the request which made it."""

    idempotency_key = models.CharField(max_length=255, blank=True, editable=False)
    request_digest = models.CharField(max_length=32, blank=True, editable=False)

    class Meta:
        abstract = True
