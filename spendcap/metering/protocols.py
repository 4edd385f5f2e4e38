"""What differs between the providers' APIs: where the limit is, and where the usage is."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

import genai_prices
import httpx2
from genai_prices.data_snapshot import get_snapshot

from spendcap.metering import Json
from spendcap.metering import old_estimate as estimate
from spendcap.rules import judge_tokens
from spendcap.rules.prices import listed_price

_FREE_POSTS = re.compile(
    r"/(messages/count_tokens|responses/input_tokens|moderations|oauth/token|[^/]+/cancel"
    r"|v1/files|v1/uploads(/[^/]+/(parts|complete))?|v1/conversations(/[^/]+(/items)?)?)$"
)
# Tools that the provider runs, and bills by the call or the hour or on another model.
_BILLED_TOOLS = (
    "advisor",
    "code_execution",
    "code_interpreter",
    "file_search",
    "image_generation",
    "web_search",
)


@dataclass
class Reading:
    """What a reply has said of its cost so far. It is `final` once no more can follow."""

    model: Any = None
    usage: Json = field(default_factory=dict)
    final: bool = False

    def take(self, reply: Any) -> None:
        if isinstance(reply, dict):
            self.model = reply.get("model") or self.model
            if isinstance(usage := reply.get("usage"), dict):
                # Streamed counts are totals so far, and a null leaves the earlier one standing.
                self.usage |= {name: value for name, value in usage.items() if value is not None}


class Protocol:
    path: ClassVar[str]
    provider: ClassVar[str]
    flavor: ClassVar[str] = "default"  # as genai-prices names it
    limit_fields: ClassVar[tuple[str, ...]] = ()  # the first is used if the request has none

    def __init__(self, body: Json) -> None:
        self.body = body

    def input_tokens(self) -> int:
        return estimate.prompt_tokens(self.body)

    def unlimited_output_tokens(self) -> int:
        """What to hold for the output of a request that has no such thing as a limit."""
        return 0

    def output_limit(self) -> int | None:
        return max((self.body[name] for name in self._limits_set()), default=None)

    def lowest_limit(self) -> int:
        """The lowest output limit that the provider accepts for this request."""
        return 1

    def answers(self) -> int:
        """How many answers are asked for. The limit is on each."""
        return 1

    def set_output_limit(self, limit: int) -> None:
        for name in self._limits_set() or self.limit_fields[:1]:
            self.body[name] = limit

    def ask_for_usage(self) -> bool:
        """Change the body so that the reply states its usage. True if that was needed."""
        return False

    def uncounted_cost(self) -> str | None:
        """What in the request is billed otherwise than by tokens at the list price."""
        body, tools = self.body, self.body.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and str(tool.get("type")).startswith(_BILLED_TOOLS):
                return f"the {tool['type']} tool"
        for name in ("background", "audio"):
            if body.get(name):
                return f"`{name}`"
        if body.get("web_search_options") is not None:
            return "`web_search_options`"
        for name in ("service_tier", "speed"):
            if body.get(name) in ("priority", "fast"):
                return f"`{name}={body[name]}`"
        return None

    def read_event(self, event: Json, reading: Reading) -> None:
        reading.take(event)

    def tokens(self, usage: Json) -> dict[str, int]:
        """The usage in spendcap's words, with input inclusive of cache. Raises `ValueError`."""
        found = genai_prices.extract_usage(
            {"usage": usage}, provider_id=self.provider, api_flavor=self.flavor
        ).usage
        names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        return {name: int(found.reported_value(name)) for name in names}

    def _limits_set(self) -> list[str]:
        return [name for name in self.limit_fields if type(self.body.get(name)) is int]


class Chat(Protocol):
    path = "/chat/completions"
    provider = "openai"
    flavor = "chat"
    limit_fields = ("max_completion_tokens", "max_tokens")

    def answers(self) -> int:
        n = self.body.get("n")
        return n if type(n) is int and n > 1 else 1

    def ask_for_usage(self) -> bool:
        options = self.body.get("stream_options") or {}
        if not self.body.get("stream") or not isinstance(options, dict):
            return False
        if options.get("include_usage"):
            return False
        self.body["stream_options"] = {**options, "include_usage": True}
        return True

    def read_event(self, event: Json, reading: Reading) -> None:
        reading.take(event)
        reading.final = bool(event.get("usage")) and not event.get("choices")


class Responses(Protocol):
    path = "/responses"
    provider = "openai"
    flavor = "responses"
    limit_fields = ("max_output_tokens",)

    def lowest_limit(self) -> int:
        return 16

    def read_event(self, event: Json, reading: Reading) -> None:
        if event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            reading.take(event.get("response"))
            reading.final = True


class Embeddings(Protocol):
    path = "/embeddings"
    provider = "openai"
    flavor = "embeddings"

    def input_tokens(self) -> int:
        return estimate.text_tokens(self.body.get("input"))


class Messages(Protocol):
    path = "/v1/messages"
    provider = "anthropic"
    limit_fields = ("max_tokens",)

    def lowest_limit(self) -> int:
        match self.body.get("thinking"):
            case {"budget_tokens": int(thinking)}:
                return thinking + 1
        return 1

    def read_event(self, event: Json, reading: Reading) -> None:
        reading.take(event.get("message", event))
        reading.final = event.get("type") == "message_stop"

    def tokens(self, usage: Json) -> dict[str, int]:
        total = super().tokens(usage)
        # Compacting a long conversation is billed, but is left out of the top-level counts.
        for step in usage.get("iterations") or ():
            if step.get("type") == "compaction":
                for name, tokens in super().tokens(step).items():
                    total[name] += tokens
        return total


class Judge(Protocol):
    path = "/v1/systemone"
    provider = "typesafe"

    def input_tokens(self) -> int:
        text = estimate.text_tokens([self.body.get("state"), self.body.get("questions")])
        images = self._count("assets") * estimate.ATTACHMENT_TOKENS
        return judge_tokens.input_tokens(text + images, self._count("questions"))

    def unlimited_output_tokens(self) -> int:
        return judge_tokens.output_tokens(self._count("questions"))

    def _count(self, name: str) -> int:
        items = self.body.get(name)
        return len(items) if isinstance(items, dict) else 0


def protocol_of(request: httpx2.Request) -> type[Protocol] | None:
    path = request.url.path.rstrip("/")
    known = (Chat, Responses, Embeddings, Messages, Judge)
    return next((p for p in known if request.method == "POST" and path.endswith(p.path)), None)


def provider_of(url: httpx2.URL, model: str, protocol: Protocol) -> str | None:
    """Whose prices apply: the host's, or behind a gateway the API's maker's, if it has the model.

    None leaves it to the server, which goes by the model's name.
    """
    for provider in get_snapshot().providers:
        if re.match(provider.api_pattern, str(url)):
            return provider.id
    return protocol.provider if listed_price(model, protocol.provider, datetime.now(UTC)) else None


def is_free(request: httpx2.Request) -> bool:
    if request.method in ("GET", "HEAD", "OPTIONS", "DELETE"):
        return "Upgrade" not in request.headers  # A WebSocket starts as a GET.
    return request.method == "POST" and bool(_FREE_POSTS.search(request.url.path))
