"""The rules of the ledger as pure functions: no Django, no database, no clock. Private."""
