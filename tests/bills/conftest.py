import pytest


@pytest.fixture(autouse=True)
def march(clock, acme):
    """10 March 2026 at noon UTC, with one tenant."""
