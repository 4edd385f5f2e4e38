"""A cautious guess at a request's input tokens, made without any provider's tokenizer."""

from collections.abc import Iterator
from typing import Any

from spendcap.metering import Json

# No token is shorter than a byte, so text counts a token for each. These cover what is not text.
FRAMING_TOKENS = 4  # around each value, for roles and separators
TOOLS_TOKENS = 1_000  # the provider's own instructions on how to call tools
ATTACHMENT_TOKENS = 5_000  # an image, or anything that the request only points to
DOCUMENT_CHARACTERS_PER_TOKEN = 10  # of an inline document's base64, besides

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_DOCUMENTS = ("document", "file", "input_file", "item_reference")
_STORED_CONTEXT = ("previous_response_id", "conversation", "prompt")


def prompt_tokens(body: Json) -> int:
    stored = sum(bool(body.get(name)) for name in _STORED_CONTEXT)
    tools = bool(body.get("tools") or body.get("functions"))
    return text_tokens(body) + stored * ATTACHMENT_TOKENS + tools * TOOLS_TOKENS


def text_tokens(value: Any) -> int:
    return sum(_parts(value))


def _parts(value: Any) -> Iterator[int]:
    waiting = [value]
    while waiting:
        match value := waiting.pop():
            case str():
                yield len(value.encode(errors="replace")) + FRAMING_TOKENS
            case list():
                yield FRAMING_TOKENS
                waiting += value
            case {"type": kind} if kind in _IMAGES:
                yield ATTACHMENT_TOKENS
            case {"type": "document", "source": {"type": "text" | "content"} as source}:
                waiting.append(source)
            case {"type": kind} if kind in _DOCUMENTS:
                yield ATTACHMENT_TOKENS + len(str(value)) // DOCUMENT_CHARACTERS_PER_TOKEN
            case dict():
                yield FRAMING_TOKENS
                waiting += [*value, *value.values()]
            case _:
                yield len(str(value))
