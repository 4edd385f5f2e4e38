"""A program as a user of 15c5d2a wrote it. It takes the URL of a running `spendcap serve`."""

import asyncio
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import django
import httpx2
import openai

import spendcap
from spendcap.client import AsyncClient, Client, labels, refusal
from spendcap.errors import BudgetExceededError, NotFoundError
from spendcap.schedule import BEAT_SCHEDULE
from spendcap.testing import FakeServer

URL = sys.argv[1]
SCHEDULED = {
    "spendcap.advance_totals",
    "spendcap.build_windows",
    "spendcap.delete_old_results",
    "spendcap.dispatch_alerts",
    "spendcap.expire_holds",
    "spendcap.fold_rollups",
    "spendcap.resume_jobs",
    "spendcap.sweep",
}


def command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "spendcap", *arguments], text=True)


def raised(kind, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not raise {kind}")


def use_the_client(client):
    acme = client.tenant("acme", labels={"app": "old"})
    acme.save(name="Acme", time_zone="Europe/Amsterdam")
    acme.set_cap("total", meter="usd", amount="10", period="lifetime", alert_at=[80])
    with labels(user="42"), acme.claim(usd="8", ttl_seconds=60) as claim:
        claim.extend(120)
        claim.settle(usd="7.25")
    assert (claim.state, claim.settled["usd"]) == ("settled", Decimal("7.25"))
    assert claim.record.labels == {"app": "old", "user": "42"}
    cut = acme.claim(usd="5", minimum={"usd": "1"})
    assert (cut.truncated, cut.granted["usd"]) == (True, Decimal("2.75"))
    cut.release()
    error = raised(BudgetExceededError, acme.claim, usd="3")
    assert (error.limit, error.cap, error.spent, error.status) == ("usd", 10, Decimal("7.25"), 402)
    assert len({acme.spend(usd="0.75", idempotency_key="once").id for _ in range(2)}) == 1
    assert [(line.name, line.remaining) for line in acme.budget()] == [("total", 2)]
    assert [row.amount for row in acme.usage(meter="usd")] == [8]
    raised(NotFoundError, client.tenant("nobody").budget)


async def use_asyncio(key):
    async with AsyncClient(URL, key) as client, client.tenant("acme").claim(usd="1") as claim:
        await claim.settle(usd="0.5")
    assert claim.settled["usd"] == Decimal("0.5")


def meter_an_sdk(tenant):
    reply = {"model": "house", "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
    provider = httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply))
    http = httpx2.Client(transport=tenant.transport(inner=provider, default_output_tokens=50))
    create = openai.OpenAI(api_key="unused", http_client=http).chat.completions.create
    request = {"model": "house", "messages": [{"role": "user", "content": "Hello"}]}
    create(**request)
    assert [row.amount for row in tenant.usage(meter="output_tokens")] == [4]
    tenant.set_cap("none", meter="attempts", amount=0, period="day")
    assert refusal(raised(openai.APIStatusError, create, **request)).code == "budget_exceeded"
    tenant.delete_cap("none")


def run_a_job(tenant):
    job = tenant.wait_for_job(tenant.start_job("fetch", urls=[f"{URL}/healthz"]).id, timeout=90)
    assert (job.state, job.stop_reason, job.spent["attempts"]) == ("succeeded", "completed", 1)
    assert tenant.job_results(job.id)[0]["status"] == 200


def use_the_routes(key):
    api = httpx2.Client(base_url=f"{URL}/api/v1", headers={"Authorization": f"Bearer {key}"})
    assert api.put("/prices/house", json={"input": "2", "output": "8"}).status_code == 201
    assert api.put("/tenants/rest/").status_code == 201
    body = {"model": "house", "amounts": {"input_tokens": 1000, "output_tokens": 500}}
    claim = api.post("/tenants/rest/claims", json=body, headers={"Idempotency-Key": "a"})
    assert (claim.status_code, claim.json()["granted"]["usd"]) == (201, "0.006")
    again = api.post("/tenants/rest/claims", json=body, headers={"Idempotency-Key": "a"})
    assert (again.json(), again.headers["Idempotent-Replayed"]) == (claim.json(), "true")
    operations = [{"op": "settle", "id": claim.json()["id"]}, {"op": "spend"}]
    results = api.post("/tenants/rest/batch", json={"operations": operations}).json()["results"]
    assert [result["status"] for result in results] == [200, 201]
    refused = api.post("/tenants/acme/claims", json={"amounts": {"usd": "3"}})
    assert (refused.status_code, refused.json()["code"]) == (402, "budget_exceeded")
    assert refused.headers["Content-Type"] == "application/problem+json"
    assert api.post("/tenants/rest/claims", json={"typo": 1}).json()["field"] == "typo"
    for path in ("/schema", "/audit", "/alerts", "/usage", "/tenants/acme/refusals"):
        assert api.get(path).status_code == 200, path


def use_the_services():
    from spendcap import services

    assert services.put_plan("free", name="Free", actor="old")[1]
    assert services.put_cap("total", plan="free", meter="usd", amount=1, period="lifetime")[1]
    assert services.put_tenant("inside", plan="free")[0].pk
    services.top_up("inside", "total", amount="1", reason="launch")
    claim = services.claim("inside", amounts={"usd": "2"}, idempotency_key="a")
    assert services.claim("inside", amounts={"usd": "2"}, idempotency_key="a").replayed
    assert services.settle("inside", claim.id, amounts={"usd": "2.5"}).overrun == {"usd": 0.5}
    raised(spendcap.BudgetExceededError, services.spend, "inside", amounts={"usd": "0.01"})
    services.adjust("inside", amounts={"usd": "-1"}, reason="refund")
    [spend] = services.batch("inside", [{"op": "spend", "amounts": {"usd": "0.01"}}])
    assert spend.state == "settled"
    services.revoke_key(services.create_key(role="read", tenant="inside")[0].pk)
    assert services.verify() == []


def run_the_tasks():
    from spendcap.standalone.celery import app

    app.loader.import_default_modules()
    assert {entry["task"] for entry in BEAT_SCHEDULE.values()} >= SCHEDULED
    for name in (*SCHEDULED, "spendcap.run_job", "spendcap.send_alerts"):
        app.tasks[name].apply().get()


def use_the_commands(client):
    Path("caps.csv").write_text("tenant,name,meter,amount,period\nfiled,daily,usd,3,day\n")
    command("importcaps", "caps.csv")
    assert client.tenant("filed").budget()[0].cap == 3
    command("verify", "--repair")


def use_the_local_budgets():
    assert spendcap.Budget(total_seconds=5, total_bytes=10).take(25) == 10
    cap = spendcap.SpendCap(max_attempts=1)
    cap.claim()
    raised(BudgetExceededError, cap.claim)


key = command("createkey", "--role", "admin", "--name", "old").strip()
use_the_local_budgets()
use_the_client(FakeServer().client())
with Client(URL, key, timeout=30) as client:
    use_the_client(client)
    asyncio.run(use_asyncio(key))
    use_the_routes(key)
    meter_an_sdk(client.tenant("acme"))
    run_a_job(client.tenant("acme"))
    use_the_commands(client)
os.environ["DJANGO_SETTINGS_MODULE"] = "spendcap.standalone.settings"
django.setup()
use_the_services()
run_the_tasks()
print("ran on", Path(spendcap.__file__).parents[1])
