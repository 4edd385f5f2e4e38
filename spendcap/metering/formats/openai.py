"""What OpenAI's formats share, on its own host and on the many others that speak them."""

from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import ClassVar

from spendcap.metering import Json, as_count, as_object, estimate
from spendcap.metering.formats.base import Format, names
from spendcap.metering.usage import extract

_MINI_IMAGE_TOKENS = 50_000  # gpt-4o-mini counts an image at 33 times gpt-4o's tokens
_LARGEST_IMAGE_TOKENS = 30_000  # at `original` detail
# Where hosts say how much came from the cache, besides OpenAI's own place.
_CACHED = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")

SHARED_FIELDS = names(
    "model stream stream_options temperature top_p top_logprobs tools tool_choice user metadata"
    " parallel_tool_calls store service_tier safety_identifier prompt_cache_key reasoning"
    " prompt_cache_retention prompt_cache_options moderation"
)


class OpenAI(Format):
    maker = "openai"
    audio_tokens_per_second = 10
    host_flavors: ClassVar[tuple[str, ...]] = ()  # under which a host may have its own extractor

    @cached_property
    def model(self) -> str | None:
        """Azure goes by the deployment in the path, but `model` may say what that runs."""
        named, deployment = str(self.body.get("model") or ""), self.request.path_model
        if self.host.name == "google":
            named = named.removeprefix("models/").removeprefix("google/")
        return (deployment or named if self.request.strict else named or deployment) or None

    def image_tokens(self) -> int:
        if "gpt-4o-mini" in (self.model or ""):
            return _MINI_IMAGE_TOKENS
        return _LARGEST_IMAGE_TOKENS if self.request.strict else estimate.ATTACHMENT_TOKENS

    def counts(self, usage: Json) -> Counter[str]:
        counts = super().counts(usage)
        for flavor in self.host_flavors if self.host.name not in (None, self.maker) else ():
            with suppress(LookupError, ValueError):
                counts |= extract(usage, str(self.host.name), flavor)  # The larger of each.
                break
        cached = max(as_count(usage.get(name)) for name in _CACHED)
        counts["cache_read_tokens"] = counts["cache_read_tokens"] or cached
        counts["input_tokens"] += 0  # `|=` drops a zero, which is still a count.
        if self.limit_fields:
            counts["output_tokens"] = _all_output(usage, counts)
        return counts


def _all_output(usage: Json, counts: Counter[str]) -> int:
    """Some hosts count reasoning beside the output, or only in the total."""
    output, reasoning = counts["output_tokens"], counts["output_reasoning_tokens"]
    if reasoning > output:
        output += reasoning
    return max(output, as_count(usage.get("total_tokens")) - counts["input_tokens"])


class Embeddings(OpenAI):
    flavor = "embeddings"
    fields = names("model input encoding_format dimensions user input_type")

    def text_tokens(self) -> int:
        return estimate.text_tokens(self.body.get("input"))

    def counts(self, usage: Json) -> Counter[str]:
        return super().counts({"prompt_tokens": usage.get("total_tokens"), **usage})


def url_of(value: object) -> object:
    """An attachment's place, which hosts take bare or as `{"url": ...}`."""
    return as_object(value).get("url", value)
