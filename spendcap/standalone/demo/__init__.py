"""`spendcap demo`: made-up tenants, traffic and jobs, all written through the services."""
