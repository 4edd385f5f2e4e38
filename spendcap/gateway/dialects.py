"""Which API an upstream speaks, as far as its address says: for its test and for ready lines."""

from typing import NamedTuple

from spendcap.metering.hosts import listed_host
from spendcap.models import Upstream


class Dialect(NamedTuple):
    sdk: str
    key_header: str
    models_path: str
    model: str  # for an example


_OPENAI = Dialect("openai", "authorization", "/v1/models", "gpt-4o-mini")
_BY_PROVIDER = {
    "anthropic": Dialect("anthropic", "x-api-key", "/v1/models", "claude-haiku-4-5"),
    "google": Dialect("google", "x-goog-api-key", "/v1beta/models", "gemini-2.5-flash"),
    "azure": _OPENAI._replace(models_path="/openai/v1/models"),
}


def dialect_of(upstream: Upstream) -> Dialect:
    """Most hosts speak OpenAI's."""
    return _BY_PROVIDER.get(listed_host(upstream.url) or upstream.provider, _OPENAI)
