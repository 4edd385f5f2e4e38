"""Celery tasks. Their names are fixed, since messages and host schedules outlive a release."""

from celery import shared_task

from spendcap.jobs import runners
from spendcap.services import job_queue, jobs, rollups, upkeep


@shared_task(name="spendcap.expire_holds", ignore_result=True)
def expire_holds() -> None:
    upkeep.expire_holds()


@shared_task(name="spendcap.sweep", ignore_result=True)
def sweep() -> None:
    upkeep.sweep()


@shared_task(name="spendcap.run_job", ignore_result=True)
def run_job() -> None:
    runners.run_next()


@shared_task(name="spendcap.resume_jobs", ignore_result=True)
def resume_jobs() -> None:
    job_queue.resume()


@shared_task(name="spendcap.delete_old_results", ignore_result=True)
def delete_old_results() -> None:
    jobs.delete_old_results()


@shared_task(name="spendcap.fold_rollups", ignore_result=True)
def fold_rollups() -> None:
    rollups.fold(seconds=4)  # a backlog is worked off in turns, and never delays an expiry


@shared_task(name="spendcap.build_windows", ignore_result=True)
def build_windows() -> None:
    upkeep.build_windows()
