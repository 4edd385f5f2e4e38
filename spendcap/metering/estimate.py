"""Cautious guesses at tokens, made without any provider's tokenizer."""

import re
from typing import Any

# No token is shorter than a byte, so a hold counts a token for each. These cover what is not text.
FRAMING_TOKENS = 4  # around each value, for roles and separators
TOOLS_TOKENS = 1_000  # the provider's own instructions on how to call tools
ATTACHMENT_TOKENS = 5_000  # an image, or a file that the request only points to
DOCUMENT_CHARACTERS_PER_TOKEN = 10  # of an inline document's base64, besides

# For what is booked when a reply does not say. English takes about four bytes a token.
LIKELY_BYTES_PER_TOKEN = 3
TOKENS_PER_SECOND = 100  # how fast a model may reason unseen

_OUTPUT = re.compile(
    rb'"(?:content|text|delta|thinking|reasoning|reasoning_content|refusal|arguments|partial_json'
    rb'|input|transcript|name)": ?"((?:[^"\\]++|\\.)++)"'
)


def text_tokens(value: Any) -> int:
    """The most tokens that a JSON value can come to."""
    total, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        total += FRAMING_TOKENS
        if isinstance(value, str):
            total += len(value) if value.isascii() else len(value.encode(errors="replace"))
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value
            waiting += value.values()
        else:
            total += len(str(value)) - FRAMING_TOKENS
    return total


def output_tokens(reply: bytes | bytearray) -> int:
    """About how many tokens the model wrote in this part of a reply. It parses no JSON."""
    return sum(len(text) // LIKELY_BYTES_PER_TOKEN or 1 for text in _OUTPUT.findall(reply))
