"""Finds what a body names that is stored at the provider, where all tenants share one account."""

import re
from typing import Any

from spendcap.metering import Json

# Without their underscores and in lower case, as Google reads both spellings.
_NAMES = re.compile(
    r"fileids?|vectorstoreids?|container(id)?|connectorid|skillid|cachedcontent|s3location"
    r"|filesearchstorenames"
)
_ADDRESSES = re.compile(r"(file|image|audio|video|document)?ur[il]|filedata|gcsuri")
_PUBLIC = re.compile(r"data:|https?://[a-z0-9.-]+(:\d+)?([/?#]|$)", re.IGNORECASE)
# Google reads these with the account's own rights.
_GOOGLES = re.compile(r"https?://([^/?#]*\.)?(googleapis|cloud\.google)\.com\b", re.IGNORECASE)
# The caller's own JSON, such as a tool's schema or arguments, which the provider reads as text.
_OPAQUE = re.compile(
    r"parameters(jsonschema)?|(input|output|json|response|responsejson)?schema|args|input|json"
    r"|response|metadata|labels|inputexamples"
)


def stored_thing(body: Json) -> str | None:
    """Words for the first such thing, if there is one."""
    waiting: list[Any] = [body]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            for name, inner in value.items():
                plain = name.replace("_", "").lower()
                if inner and _NAMES.fullmatch(plain):
                    return f"`{name}`"
                if isinstance(inner, str):
                    if _ADDRESSES.fullmatch(plain) and _is_private(plain, inner):
                        return f"the address in `{name}`"
                elif not _OPAQUE.fullmatch(plain) or (value is body and name == "input"):
                    waiting.append(inner)
    return None


def _is_private(name: str, address: str) -> bool:
    if not address or (name == "filedata" and ":" not in address[:16]):  # bare base64
        return False
    return not _PUBLIC.match(address) or bool(_GOOGLES.match(address))
