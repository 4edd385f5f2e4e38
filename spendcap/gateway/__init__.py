"""The gateway: a provider's own API at `/gateway/{upstream}`, under a tenant's caps. Private.

Start at `calls.py`. It runs on the front's event loop, and reaches the database only through
`holds.Writes`. No prompt or answer is stored or logged.
"""
