"""What 15c5d2a stores, and what must be true of it after an upgrade."""

from django.contrib.auth.models import User

from spendcap import services

ACME, BETA = "/tenants/acme", "/tenants/beta"
TOKENS = {"input_tokens": 1000, "output_tokens": 500}
TOPIC = {"topic": {"type": "choice", "criteria": {"other": None, "money": "a refund"}}}

SET_UP = {
    "/meters/pages": {"decimals": 2},
    "/plans/free": {"name": "Free", "default": True},
    "/plans/free/caps/daily": {"meter": "attempts", "amount": 100, "period": "day"},
    "/plans/free/caps/monthly": {"meter": "usd", "amount": "5", "period": "month"},
    "/platform/caps/all": {"meter": "usd", "amount": "1000", "period": "week"},
    "/prices/house": {"input": "2", "output": "8", "cache_read": "0.5", "cache_write": "2.5"},
    "/prices/gpt-4o-mini": {"input": "1", "output": "3", "provider": "openai"},
    ACME: {"name": "Ächme 株式会社", "time_zone": "Europe/Amsterdam", "month_starts_on": 31},
    BETA: {},
    "/tenants/frozen": {"frozen": True},
    f"{ACME}/caps/monthly": {"meter": "usd", "amount": "20", "period": "month", "alert_at": [25]},
    f"{ACME}/caps/each": {"meter": "pages", "amount": "10", "period": "day", "per": "user"},
    f"{ACME}/caps/trial": {
        "meter": "input_tokens",
        "amount": 100,
        "period": "lifetime",
        "mode": "shadow",
        "match": {"model": "house"},
    },
}
# By idempotency key.
HOLDS = {
    "plain": {"amounts": {"usd": "0.25"}, "labels": {"user": "zoë", "run": "1"}},
    "cut": {"amounts": {"pages": "30"}, "minimum": {"pages": "1"}, "labels": {"user": "ann"}},
    "listed": {"model": "gpt-4o", "amounts": TOKENS},
    "cached": {"model": "claude-sonnet-4-5", "amounts": TOKENS, "cache_write_tokens": 400},
    "tiered": {"model": "gemini-2.5-pro", "amounts": TOKENS},
    "house": {"model": "house", "amounts": TOKENS, "cache_read_tokens": 200},
    "overridden": {"model": "gpt-4o-mini", "provider": "openai", "amounts": TOKENS},
    "unsent": {"amounts": {"usd": "1"}},
    "long": {"amounts": {"usd": "1"}},
    "lost": {"amounts": {"usd": "0.5"}},
    "lost and released": {"amounts": {"usd": "0.5"}, "on_expiry": "release"},
    "expired": {"amounts": {"usd": "0.75"}, "ttl_seconds": 1},
    "half settled": {"model": "house", "amounts": TOKENS},
}
BATCH = [{"op": "spend", "amounts": {"usd": "0.01"}, "idempotency_key": f"b{n}"} for n in range(2)]
WRITES = {name: (f"{ACME}/claims", body) for name, body in HOLDS.items()} | {
    "spend": (f"{ACME}/spends", {"amounts": {"usd": "6.000000001"}}),
    "priced spend": (f"{BETA}/spends", {"model": "gpt-4o", "amounts": TOKENS}),
    "backdated": (
        f"{BETA}/spends",
        {"amounts": {"usd": "9"}, "force": True, "at": "2026-02-01T00:00:00Z"},
    ),
    "top-up": (f"{ACME}/caps/monthly/top-ups", {"amount": "5", "reason": "launch"}),
    "top-up for one": (
        f"{ACME}/caps/each/top-ups",
        {"amount": "2", "reason": "asked", "labels": {"user": "ann"}},
    ),
    "adjustment": (f"{ACME}/adjustments", {"amounts": {"usd": "-0.5"}, "reason": "refund"}),
    "reader": ("/keys", {"role": "read", "tenant": "acme", "name": "portal"}),
    "judge": (f"{BETA}/jobs", {"kind": "judge", "states": ["a refund"], "questions": TOPIC}),
}
SETTLES = {
    "plain": {"amounts": {"usd": "0.3"}},
    "cut": {"amounts": {"pages": "2.5"}},
    "listed": {"amounts": {"input_tokens": 900, "output_tokens": 77}, "cache_read_tokens": 300},
    "cached": {"amounts": TOKENS, "cache_write_tokens": 100, "cache_read_tokens": 800},
    "tiered": {"amounts": {"input_tokens": 250_000, "output_tokens": 10}},
    "house": {"amounts": TOKENS, "cache_write_tokens": 100},
    "overridden": {"amounts": TOKENS},
    "expired": {"amounts": {"usd": "0.1"}},
    "half settled": {"amounts": {"output_tokens": 20}},
}
OF_A_TENANT = ["", "/budget", "/caps", "/claims", "/entries", "/refusals", "/jobs", "/alerts"]
READS = [
    *(f"{tenant}{path}" for tenant in (ACME, BETA) for path in OF_A_TENANT),
    *(f"{ACME}/{path}" for path in ("adjustments", "caps/monthly/top-ups", "caps/each/top-ups")),
    *("/tenants", "/plans", "/plans/free/caps", "/platform/budget", "/meters", "/prices"),
    *("/keys", "/audit", "/destinations/hook", "/deliveries"),
]
SUMS = [f"{ACME}/budget?label.user=ann", f"{BETA}/budget", "/usage?group_by=tenant&interval=day"]


def store(stage):
    def write(*request):
        answer = stage.send(*request)
        assert answer.status_code < 300, answer.content
        return answer.json()

    notes = stage.notes
    notes["key"] = stage.command("createkey", "--role=admin")
    for path, body in SET_UP.items():
        write("PUT", path, body)
    write("PUT", "/destinations/hook", {"url": f"{stage.site}/hook"})
    services.set_members("acme", [User.objects.create_user("member")])

    write("POST", f"{BETA}/jobs", {"kind": "fetch", "urls": [f"{stage.site}/done"]})
    stage.tasks("run_job", "fold_rollups", "advance_totals")
    notes |= {name: write("POST", path, body, name) for name, (path, body) in WRITES.items()}
    notes["crawl"] = write("POST", f"{BETA}/jobs", {"kind": "crawl", "urls": [f"{stage.site}/"]})
    write("POST", f"{ACME}/batch", {"operations": BATCH})
    write("POST", claim(stage, "half settled", "settle"), {"amounts": {"input_tokens": 800}})
    assert stage.send("POST", f"{ACME}/claims", {"amounts": {"usd": "99"}}).status_code == 402
    write("PUT", "/prices/house", {"input": "20", "output": "80"})  # the holds keep the old one
    stage.tasks("expire_holds", "dispatch_alerts")
    notes["page"] = write("GET", f"{ACME}/entries?limit=5")["next"].partition("/api/v1")[2]


def resume(stage):
    stage.command("verify")
    for path in READS + SUMS:
        stage.ask("GET", path)
    stage.see("an old link's page", stage.send("GET", stage.notes["page"]).json()["results"])
    for tenant in (ACME, BETA):
        stage.ask("GET", tenant, key=stage.notes["reader"]["key"])
    stage.browser.force_login(User.objects.get(username="member"))
    stage.see("a member's pages", [stage.browser.get(f"{t}/").status_code for t in (ACME, BETA)])

    for name, (path, body) in WRITES.items():
        assert stage.ask("POST", path, body, name)["replayed"], name
    stage.ask("POST", f"{ACME}/batch", {"operations": BATCH})
    assert stage.ask("POST", f"{ACME}/claims", HOLDS["unsent"], "plain")["status"] == 409

    for name, body in SETTLES.items():
        assert stage.ask("POST", claim(stage, name, "settle"), body)["body"]["state"] == "settled"
    stage.ask("POST", claim(stage, "unsent", "release"))
    stage.ask("POST", claim(stage, "long", "extend"), {"ttl_seconds": 7200})
    stage.wait(900)
    stage.tasks("expire_holds", "fold_rollups", "advance_totals", "sweep")
    for path in [f"{ACME}/claims", *SUMS]:
        stage.ask("GET", path)

    stage.tasks("run_job", "run_job", "send_alerts")
    for name in ("judge", "crawl"):
        job = f"{BETA}/jobs/{stage.notes[name]['id']}"
        assert stage.send("GET", job).json()["stop_reason"] == "completed"
        stage.ask("GET", f"{job}/results")
    deliveries = stage.send("GET", "/deliveries").json()["results"]
    stage.see("deliveries", [each["state"] for each in deliveries])
    stage.command("verify")


def claim(stage, name, action):
    return f"{ACME}/claims/{stage.notes[name]['id']}/{action}"
