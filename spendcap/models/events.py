"""What happened beside the ledger: refusals, alerts and changes to the set-up."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from spendcap.models.base import TENANT_OR_PLATFORM, choices
from spendcap.models.tenants import Tenant
from spendcap.rules.destinations import ALERT_KINDS

# The `label_set` of refusals with no labels, and of those past the most sets in a minute.
NO_LABELS, MIXED = 0, -1


class Refusal(models.Model):
    """All of one minute's refusals for one cause and set of labels, with the last's figures."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="refusals", db_index=False)
    minute = models.DateTimeField(db_index=True)
    code = models.CharField(max_length=20)
    shadow = models.BooleanField(help_text="A shadow cap would have refused, but did not.")
    # The refusing cap. Empty for a frozen tenant.
    source = models.CharField(max_length=8, blank=True)
    cap_name = models.CharField(max_length=64, blank=True)
    value = models.CharField(max_length=200, blank=True)
    meter = models.CharField(max_length=40, blank=True)
    cap = models.BigIntegerField(null=True)
    spent = models.BigIntegerField(null=True)
    held = models.BigIntegerField(null=True)
    requested = models.BigIntegerField(null=True)
    labels = models.JSONField()
    # Numbers the sets of labels within the tenant's minute, so that the key holds none of them.
    label_set = models.SmallIntegerField(default=NO_LABELS, db_default=NO_LABELS)
    detail = models.TextField()
    count = models.BigIntegerField()
    last_at = models.DateTimeField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[
                    *("tenant", "minute", "label_set"),
                    *("code", "shadow", "source", "cap_name", "value"),
                ],
                name="spendcap_refusal_once_a_minute",
            )
        ]

    def __str__(self) -> str:
        return self.detail

    @property
    def mixed(self) -> bool:
        return self.label_set == MIXED

    @property
    def lacks_label(self) -> bool:
        """Its cap refuses claims that lack the `per` label, whatever they ask for."""
        return not self.value and "lack the label" in self.detail


class Alert(models.Model):
    """Written in the transaction that caused it. One with no tenant is about a platform cap."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="alerts")
    kind = models.CharField(max_length=9, choices=choices(ALERT_KINDS))
    threshold = models.PositiveSmallIntegerField(help_text="Percent of the cap; 0 for other kinds.")
    cap_name = models.CharField(max_length=64)
    meter = models.CharField(max_length=40)
    period = models.CharField(max_length=8)
    value = models.CharField(max_length=200, blank=True)
    window_start = models.DateTimeField()
    window_end = models.DateTimeField()
    cap = models.BigIntegerField()
    spent = models.BigIntegerField()
    # Before its write, the line stood short of the mark. Only such an alert can come again.
    crossed = models.BooleanField(default=False, db_default=False, editable=False)
    created_at = models.DateTimeField()
    dispatched_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["id"], condition=Q(dispatched_at=None), name="spendcap_alert_undispatched"
            )
        ]
        constraints = [
            models.UniqueConstraint(
                TENANT_OR_PLATFORM,
                *("cap_name", "meter", "period", "value", "window_start", "kind", "threshold"),
                "cap",
                name="spendcap_alert_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.cap_name}: {f'{self.threshold}%' if self.threshold else self.kind}"


class AuditEvent(models.Model):
    """Who changed what, from what to what. It names things by text, and so outlives them."""

    at = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=300)
    action = models.CharField(max_length=6, choices=choices(["create", "change", "delete"]))
    kind = models.CharField(max_length=20)
    subject = models.CharField(max_length=500)
    tenant = models.CharField(max_length=64, blank=True, db_index=True)
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.subject}"
