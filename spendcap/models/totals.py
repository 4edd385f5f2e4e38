from django.db import models

from spendcap.models.base import rule
from spendcap.rules.windows import LIFETIME


class Totals(models.Model):
    """The metrics' counts up to a mark, in one row. A scrape adds what came after the mark."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    counts = models.JSONField(default=dict)
    at = models.DateTimeField(default=LIFETIME.start)
    entry_id = models.BigIntegerField(default=0)
    # The next mark. It waits until the writes that were then under way have committed.
    next_at = models.DateTimeField(default=LIFETIME.start)
    next_entry_id = models.BigIntegerField(default=0)

    class Meta:
        verbose_name_plural = "totals"
        default_permissions = ()
        constraints = [rule("totals_one_row", models.Q(id=1))]

    def __str__(self) -> str:
        return f"Totals until {self.at}"
