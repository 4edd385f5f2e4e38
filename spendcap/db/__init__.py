"""Transactions, locks and hand-written SQL: what every write stands on. Private."""
