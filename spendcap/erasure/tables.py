"""Every place where a tenant's label values and free text are stored, in the order of erasing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from django.apps import apps
from django.db.models import CharField, Q, QuerySet
from django.db.models.functions import Cast
from django.db.models.lookups import Exact

from spendcap import models
from spendcap.erasure import changes, trail
from spendcap.erasure.changes import Fields
from spendcap.erasure.walking import Stage
from spendcap.models.functions import Member
from spendcap.reports.budget import caps_of
from spendcap.rules.caps import SHARED
from spendcap.rules.erasing import ERASED, KEY_LABEL, MODEL, Eraser


def labelled(eraser: Eraser) -> Q:
    return Q(Exact(Member("labels", eraser.label), eraser.value)) if eraser.label else Q()


def stages(erasure: models.Erasure, eraser: Eraser) -> Iterator[Stage]:
    tenant, theirs, relabel = erasure.tenant, labelled(eraser), partial(changes.relabel, eraser)
    per = {cap.name: cap.per for cap in caps_of(tenant) if cap.per}

    def plain(name: str, rows: QuerySet[Any], fields: Callable[..., Fields], **how: Any) -> Stage:
        def change(_: object, found: Sequence[Any]) -> int:
            return changes.update(found, partial(fields, eraser))

        return Stage(name, rows, change, **how)

    # Claims come first, since an open one passes its labels on to new entries. What is dated
    # after the erasure began belongs to a person who has come back.
    claims = tenant.claims.filter(created_at__lte=erasure.created_at)
    yield Stage("claims", claims, relabel, theirs, "created_at")
    yield Stage("entries", tenant.entries.filter(at__lte=erasure.created_at), relabel, theirs, "at")
    yield plain("adjustments", tenant.adjustments.all(), _adjustment)
    yield plain("credits", tenant.credits.all(), _texts, by="created_at")
    yield plain("top-ups", tenant.top_ups.all(), _top_up)
    yield plain("keys", tenant.keys.all(), _key)
    yield Stage(
        "caps", tenant.caps.all(), lambda _, caps: changes.rewrite_caps(eraser, erasure.actor, caps)
    )
    counters = models.Counter.objects.filter(tally__tenant=tenant).exclude(value=SHARED)
    yield Stage(
        "counters",
        counters.filter(value__icontains=eraser.value),
        lambda _, found: changes.delete_idle(found),
    )
    named = Q(cap_name__in=eraser.cap_names) if eraser.label else Q()
    yield plain("refusals", tenant.refusals.all(), _refusal, only=theirs | named, by="minute")
    valued = Q(value__icontains=eraser.value) | named
    yield plain("alerts", tenant.alerts.all(), partial(_alert, per=per), only=valued)
    yield plain("jobs", tenant.jobs.all(), _job, only=theirs, by="created_at")
    yield plain("tenant", models.Tenant.objects.filter(pk=tenant.pk), _tenant)
    yield plain("audit", models.AuditEvent.objects.filter(tenant=tenant.slug), trail.erased_event)
    if apps.is_installed("django.contrib.admin"):
        yield plain("admin's log", _admin_log(tenant), _log_entry)


def _texts(eraser: Eraser, row: Any) -> Fields:
    return {"reason": eraser.text(row.reason), "note": eraser.text(row.note)}


def _adjustment(eraser: Eraser, row: models.Adjustment) -> Fields:
    return {**_texts(eraser, row), "labels": eraser.labels(row.labels)}


def _top_up(eraser: Eraser, row: models.TopUp) -> Fields:
    value, cap_name = eraser.value_of(row.per, row.value), eraser.cap_name(row.cap_name)
    return {**_texts(eraser, row), "value": value, "cap_name": cap_name}


def _key(eraser: Eraser, row: models.ApiKey) -> Fields:
    permit = row.permit and row.permit | {"labels": eraser.labels(row.permit["labels"])}
    return {"name": eraser.text(row.name, 200), "permit": permit}


def _refusal(eraser: Eraser, row: models.Refusal) -> Fields:
    labels, cap_name = eraser.labels(row.labels), eraser.cap_name(row.cap_name)
    value = {old: labels[label] for label, old in row.labels.items()}.get(row.value, row.value)
    detail = row.detail.replace(repr(row.value), repr(value))
    detail = detail.replace(repr(row.cap_name), repr(cap_name))
    return {"labels": labels, "cap_name": cap_name, "value": value, "detail": detail}


def _alert(eraser: Eraser, row: models.Alert, per: dict[str, str]) -> Fields:
    """An alert does not say what label its value is of. With its cap gone, it may be this one."""
    label = per.get(row.cap_name, eraser.label)
    ours = label in (eraser.label, KEY_LABEL) if eraser.label else label != MODEL
    value = eraser.on_own_row(label, row.value) if ours else row.value
    return {"value": value, "cap_name": eraser.cap_name(row.cap_name)}


def _job(eraser: Eraser, row: models.Job) -> Fields:
    """Its contents are deleted afterwards, like those of a job that is past its retention."""
    blank = {"subject": ERASED, "detail": "", "results_deleted": True}
    return {"labels": eraser.labels(row.labels), **blank}


def _tenant(eraser: Eraser, row: models.Tenant) -> Fields:
    return {"name": eraser.tenant_name(row.name)}


def _admin_log(tenant: models.Tenant) -> QuerySet[Any]:
    """Django's "Recent actions", which keeps the name of each thing that was saved."""
    own: dict[str, Any] = {
        "tenant": models.Tenant.objects.filter(pk=tenant.pk),
        "apikey": tenant.keys,
    }
    about = Q()
    for name, rows in (own | {"topup": tenant.top_ups}).items():
        ids = rows.annotate(text=Cast("pk", CharField())).values("text")
        about |= Q(content_type__model=name, object_id__in=ids)
    log: QuerySet[Any] = apps.get_model("admin.LogEntry").objects.filter(about)
    return log.filter(content_type__app_label="spendcap")


def _log_entry(eraser: Eraser, row: Any) -> Fields:
    _, lead, cap_name = row.object_repr.partition("Top-up of ")
    erased = lead + eraser.cap_name(cap_name) if lead else eraser.text(row.object_repr, 200)
    return {"object_repr": erased}
