"""Fakes for your own tests, and for trying spendcap without an account. None needs Django."""

from spendcap.testing.fake_judge import FakeJudge

__all__ = ["FakeJudge"]
