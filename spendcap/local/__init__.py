"""Limits that live in one process and need no server."""

from spendcap.local.budget import Budget
from spendcap.local.spend_cap import SpendCap

__all__ = ["Budget", "SpendCap"]
