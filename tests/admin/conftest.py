import pytest

from tests.admin.pages import Staff


@pytest.fixture
def ada(db):
    """A superuser."""
    return Staff()
