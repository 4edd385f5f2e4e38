"""Every route under /api/v1. The busiest come first, since Django tries them in order."""

from spendcap.api import caps, claims, keys, meters, reports, tenants
from spendcap.api.endpoint import Endpoint

# The OpenAPI tag, the path and the view.
ROUTES: list[tuple[str, str, type[Endpoint]]] = [
    ("claims", "tenants/{tenant}/claims", claims.Claims),
    ("claims", "tenants/{tenant}/claims/{claim}/settle", claims.Settle),
    ("claims", "tenants/{tenant}/spends", claims.Spends),
    ("claims", "tenants/{tenant}/batch", claims.Batch),
    ("claims", "tenants/{tenant}/claims/{claim}/release", claims.Release),
    ("claims", "tenants/{tenant}/claims/{claim}/extend", claims.Extend),
    ("claims", "tenants/{tenant}/claims/{claim}", claims.OneClaim),
    ("reports", "tenants/{tenant}/budget", reports.Budget),
    ("reports", "tenants/{tenant}/entries", reports.Entries),
    ("reports", "tenants/{tenant}/usage", reports.TenantUsage),
    ("reports", "tenants/{tenant}/refusals", reports.Refusals),
    ("reports", "usage", reports.AllUsage),
    ("reports", "audit", reports.Audit),
    ("tenants", "tenants", tenants.Tenants),
    ("tenants", "tenants/{tenant}", tenants.OneTenant),
    ("tenants", "tenants/{tenant}/caps", caps.TenantCaps),
    ("tenants", "tenants/{tenant}/caps/{name}", caps.OneTenantCap),
    ("tenants", "tenants/{tenant}/caps/{name}/top-ups", caps.TopUps),
    ("tenants", "tenants/{tenant}/adjustments", caps.Adjustments),
    ("plans", "plans", tenants.Plans),
    ("plans", "plans/{plan}", tenants.OnePlan),
    ("plans", "plans/{plan}/caps", caps.Caps),
    ("plans", "plans/{plan}/caps/{name}", caps.OneCap),
    ("platform", "platform/caps", caps.Caps),
    ("platform", "platform/caps/{name}", caps.OneCap),
    ("platform", "platform/budget", reports.PlatformBudget),
    ("keys", "keys", keys.Keys),
    ("keys", "keys/{key}", keys.OneKey),
    ("meters", "meters", meters.Meters),
    ("meters", "meters/{meter}", meters.OneMeter),
    ("prices", "prices", meters.Prices),
    ("prices", "prices/{model}", meters.OnePrice),
]
