import sys

import pytest


@pytest.fixture
def eager_threads():
    """Makes the interpreter switch threads as often as it can."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)
