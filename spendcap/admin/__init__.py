"""The Django admin. Importing a module registers its models on the default site."""

from spendcap.admin import alerts, corrections, events, jobs, keys, ledger, plans, prices, tenants  # noqa: F401
