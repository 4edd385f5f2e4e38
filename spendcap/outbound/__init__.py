"""Guarded HTTP: requests that cannot be turned on a private address. No Django. Private."""
