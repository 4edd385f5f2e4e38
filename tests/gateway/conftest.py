import pytest

from tests.gateway.shop import Provider, Shop


@pytest.fixture(scope="session")
def _provider():
    with Provider() as provider:
        yield provider
        provider.shutdown()


@pytest.fixture
def provider(_provider):
    _provider.reset()
    yield _provider
    _provider.flowing.set()


@pytest.fixture
def shop(server, provider):
    """A new tenant and a new upstream, on the shared server."""
    with Shop(server, server.admin, provider) as shop:
        yield shop
