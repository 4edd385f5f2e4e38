from threading import Event

from django.db import OperationalError

from spendcap.schedule import BEAT_SCHEDULE
from spendcap.standalone import beat
from spendcap.standalone.celery import app
from tests.harness.install import wait_for


def test_every_scheduled_task_exists(db):  # Celery runs Django's checks
    app.loader.import_default_modules()
    assert {entry["task"] for entry in BEAT_SCHEDULE.values()} <= set(app.tasks)


def test_a_slow_or_failing_task_holds_up_no_other(monkeypatch, caplog):
    runs, stop = [], Event()

    def fail(error):
        runs.append(type(error))
        raise error

    def slow():
        runs.append("slow")
        stop.wait()

    monkeypatch.setattr(beat, "FIRST_RUN_SECONDS", 0.01)
    monkeypatch.setitem(app.tasks, "slow", slow)
    monkeypatch.setitem(app.tasks, "fail", fail)
    monkeypatch.setitem(app.tasks, "daily", lambda: runs.append("daily"))
    entries = {
        "slow": {"task": "slow", "schedule": 0.01},
        "buggy": {"task": "fail", "schedule": 0.01, "args": [KeyError()]},
        "cut off": {
            "task": "fail",
            "schedule": 0.01,
            "kwargs": {"error": OperationalError("down")},
        },
        "daily": {"task": "daily", "schedule": 24 * 60 * 60},
    }
    threads = beat.start(entries, stop)
    try:
        wait_for(lambda: runs.count(KeyError) > 3 < runs.count(OperationalError), "more turns")
        wait_for(lambda: {"slow", "daily"} <= set(runs), "the first turns")
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert (runs.count("slow"), runs.count("daily")) == (1, 1)
    assert set(caplog.messages) == {"buggy failed", "cut off waits for its next turn: down"}
