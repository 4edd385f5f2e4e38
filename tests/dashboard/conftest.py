import pytest

from tests.dashboard.pages import Viewer


@pytest.fixture
def boss(clock):
    """A superuser, on 10 March 2026 at noon UTC."""
    return Viewer("boss", is_staff=True, is_superuser=True)
