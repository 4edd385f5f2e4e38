import pytest

from tests.harness import api, front


@pytest.fixture(params=["views", "front"])
def both_doors(request, monkeypatch):
    """Runs a test through Django's views, and again through the front."""
    if request.param == "front":
        front.on_this_thread(monkeypatch)
        monkeypatch.setattr(api, "Client", front.FrontClient)
