"""The dashboard: server-rendered pages of spend per tenant. Private."""
