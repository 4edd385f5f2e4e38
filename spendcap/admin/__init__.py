"""The Django admin. Importing a module registers its models on the default site."""

from spendcap.admin import (  # noqa: F401
    alerts,
    billing,
    bills,
    corrections,
    erasures,
    events,
    jobs,
    keys,
    ledger,
    plans,
    prices,
    tenants,
    upstreams,
)
