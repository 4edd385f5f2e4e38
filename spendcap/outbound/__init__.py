"""Requests that leave the machine: guarded HTTP, the fetcher, the crawler and the judge.

Private to spendcap. Nothing here knows Django; spend goes through the protocols in `ledger`.
"""
