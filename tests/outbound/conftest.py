import pytest

from tests.outbound.site import Site


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def private_site():
    """On a loopback address that `LOOPBACK` does not allow, so a broken guard reaches only this."""
    try:
        site = Site(host="127.0.0.2")
    except OSError:
        pytest.skip("127.0.0.1 is this system's only loopback address")
    with site:
        yield site
