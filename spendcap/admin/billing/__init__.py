"""What tenants pay, and what they have paid for."""

from spendcap.admin.billing import allowances, balances, credits, tariffs  # noqa: F401
