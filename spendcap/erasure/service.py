"""Beginning an erasure, and taking it on. After a crash, or at the same time, anyone can."""

import logging
import time
from datetime import datetime
from math import inf
from secrets import token_hex
from typing import Unpack

from django.db.models import F, Max, Q, QuerySet
from msgspec import convert, structs, to_builtins

from spendcap.db import audit
from spendcap.db.locks import lock_tenant
from spendcap.db.outages import reaching_database
from spendcap.db.steps import giving_way
from spendcap.erasure import changes, tables, trail
from spendcap.erasure.walking import Stage, next_ids
from spendcap.errors import InvalidError, SpendcapError
from spendcap.jobs import submission
from spendcap.ledger.counting.building import building
from spendcap.models import Cap, Claim, Entry, Erasure, Job
from spendcap.models.functions import database_now
from spendcap.models.jobs import UNFINISHED
from spendcap.reports.records import Record
from spendcap.rules.erasing import Eraser, ErasureBody, read_erasure
from spendcap.rules.fields import check

logger = logging.getLogger(__name__)

REQUEST_SECONDS = 2  # what a request or a page does itself, before it leaves the rest to beat
_CONTENTS = "job contents"  # the last stage, which needs no lock


@reaching_database()
def erase(
    tenant: str, *, actor: str = audit.PROGRAM, seconds: float = inf, **body: Unpack[ErasureBody]
) -> Erasure:
    """Replace a label's value with a random name wherever it is stored, or erase `everything`.

    Beat does what is left after `seconds`, or once a running job has stopped. `finished_at` tells.
    """
    erasure = _begin(tenant, *read_erasure(check(ErasureBody, body)), actor)
    if seconds:
        advance(erasure, seconds=seconds)
    return erasure


def resume(*, seconds: float = inf) -> None:
    deadline = time.monotonic() + seconds
    for erasure in Erasure.objects.filter(finished_at=None).order_by("pk"):
        advance(erasure, seconds=deadline - time.monotonic())


def advance(erasure: Erasure, *, seconds: float) -> None:
    """An erasure that has begun is never given up: what cannot be done now, beat does later."""
    try:
        with reaching_database():
            _go_on(erasure, time.monotonic() + seconds)
    except SpendcapError as error:
        logger.warning("Left erasure %s to the next run: %s", erasure.pk, error)


def _begin(slug: str, label: str, value: str, actor: str) -> Erasure:
    """A repeat joins the erasure that is under way."""
    eraser = Eraser(label, value, token_hex(16))
    names = trail.cap_names(eraser, slug)
    with lock_tenant(slug) as tenant:
        if not (label or tenant.archived):
            raise InvalidError("only for an archived tenant; archive it first", field="everything")
        for running in Erasure.objects.filter(tenant=tenant.id, label=label, finished_at=None):
            if convert(running.secret, Eraser).value == value:
                return running
        # A name that a plan's or the platform's cap has too is theirs, and must go on matching.
        shared = Cap.objects.filter(Q(plan=tenant.plan_id) | Q(plan=None), tenant=None)
        names -= set(shared.values_list("name", flat=True))
        eraser = structs.replace(eraser, cap_names=frozenset(names))
        _unfinished_jobs(tenant.id, eraser).update(cancelling=True)  # so they claim no more
        made = Erasure.objects.create(
            tenant_id=tenant.id,
            label=label,
            replacement=eraser.alias(value),
            secret=to_builtins(eraser),
            actor=actor,
            created_at=_after_all_spend(tenant.id),
        )
        noted: Record = {"label": label} if label else {"everything": True}
        audit.record(actor, "erasure", str(made.pk), None, noted, tenant=slug)
    return made


def _after_all_spend(tenant_id: int) -> datetime:
    """Now, unless the ledger is ahead of the clock, as it is after the clock was set back."""
    claim = Claim.objects.filter(tenant=tenant_id).aggregate(at=Max("created_at"))["at"]
    entry = Entry.objects.filter(tenant=tenant_id).aggregate(at=Max("at"))["at"]
    moments: list[datetime] = [database_now(), *filter(None, [claim, entry])]
    return max(moments)


def _go_on(erasure: Erasure, deadline: float) -> None:
    """`erasure` is kept up to date."""
    if erasure.finished_at:
        return
    eraser, slug = convert(erasure.secret, Eraser), erasure.tenant.slug
    stages = {stage.name: stage for stage in tables.stages(erasure, eraser)}
    names, jobs = list(stages), _unfinished_jobs(erasure.tenant_id, eraser)
    for job_id in list(jobs.filter(cancelling=True).values_list("pk", flat=True)):
        submission.cancel_job(slug, job_id)
    while not erasure.finished_at and time.monotonic() < deadline:
        if erasure.stage == _CONTENTS:
            _finish(erasure)
        else:
            name = erasure.stage or names[0]
            if name == "jobs" and jobs.filter(cancelling=True).exists():
                return  # its worker may still write to it
            _step(erasure, stages[name], [*names, _CONTENTS][names.index(name) + 1])
        erasure.refresh_from_db(fields=["stage", "cursor", "changed", "secret", "finished_at"])


@building
def _step(erasure: Erasure, stage: Stage, following: str) -> None:
    ids, cursor = next_ids(stage, erasure.cursor)
    with giving_way(), lock_tenant(erasure.tenant.slug) as tenant:
        same = Erasure.objects.filter(pk=erasure.pk, stage=erasure.stage, finished_at=None)
        if list(same.values_list("cursor", flat=True)) != [erasure.cursor]:
            return  # another has taken this step
        changed = stage.change(tenant, list(stage.rows.model.objects.filter(pk__in=ids)))
        if stage.name == "entries" and not cursor:  # so that their counters go too
            changes.drop_drafts(tenant.id)
        next_stage = stage.name if cursor else following
        same.update(stage=next_stage, cursor=cursor, changed=F("changed") + changed)


def _finish(erasure: Erasure) -> None:
    submission.delete_marked_results(erasure.tenant.jobs.all())
    unfinished = Erasure.objects.filter(pk=erasure.pk, finished_at=None)
    unfinished.update(secret=None, stage="", finished_at=database_now())


def _unfinished_jobs(tenant_id: int, eraser: Eraser) -> QuerySet[Job]:
    """The person's own, and those that judge their pages."""
    jobs = Job.objects.filter(tenant=tenant_id)
    theirs = jobs.filter(tables.labelled(eraser))
    return jobs.filter(UNFINISHED, Q(pk__in=theirs) | Q(pages_of__in=theirs))
