"""System checks for the settings of a host project that the ledger's promises rest on."""

from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connection


@checks.register()
def ledger_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor not in ("postgresql", "sqlite"):
        message = f"spendcap needs PostgreSQL or SQLite, not {connection.display_name}."
        found.append(checks.Error(message, id="spendcap.E001"))
    if not settings.USE_TZ:
        found.append(checks.Error("spendcap needs USE_TZ = True.", id="spendcap.E002"))
    mode = (options.get("transaction_mode") or "").upper()
    if connection.vendor == "sqlite" and mode not in ("IMMEDIATE", "EXCLUSIVE"):
        found.append(
            checks.Warning(
                "On SQLite, concurrent claims will fail with 'database is locked'.",
                hint='Give the database the OPTIONS {"transaction_mode": "IMMEDIATE", '
                '"timeout": 20, "init_command": "PRAGMA journal_mode=WAL"}.',
                id="spendcap.W001",
            )
        )
    return found
