"""Fakes for your own tests, and for trying spendcap without an account. None needs Django."""

from spendcap.testing._fake_judge import FakeJudge
from spendcap.testing._fake_server import FakeServer

__all__ = ["FakeJudge", "FakeServer"]
