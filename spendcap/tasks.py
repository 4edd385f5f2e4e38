"""Celery tasks. Their names are fixed, since messages and host schedules outlive a release."""

from celery import shared_task

from spendcap.services import upkeep


@shared_task(name="spendcap.expire_holds", ignore_result=True)
def expire_holds() -> None:
    upkeep.expire_holds()


@shared_task(name="spendcap.sweep", ignore_result=True)
def sweep() -> None:
    upkeep.sweep()
