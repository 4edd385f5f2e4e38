"""What an erasure makes of labels and of text. Erasing twice is the same as erasing once."""

import re
from hashlib import blake2b

from msgspec import Struct
from typing_extensions import TypedDict

from spendcap.errors import InvalidError
from spendcap.rules.amounts import Labels
from spendcap.rules.fields import LabelSet, strict

MODEL = "model"  # never erased: it names no person, and prices and rollups go by it
KEY_LABEL = "key"  # the gateway puts a key's name here, which may be its holder's
ERASED = "erased"
_ALIAS = r"erased-[0-9a-f]{16}"


@strict
class ErasureBody(TypedDict, total=False):
    """Either `labels` or `everything`."""

    labels: LabelSet
    """One label, with the value to erase."""
    everything: bool
    """All of an archived tenant's label values, names, reasons and job contents."""


def read_erasure(body: ErasureBody) -> tuple[str, str]:
    """The label and its value. Both are empty for everything."""
    labels = body.get("labels", {})
    if body.get("everything"):
        if labels:
            raise InvalidError("give either this or labels, not both", field="everything")
        return "", ""
    if len(labels) != 1:
        reason = "must be one label with the value to erase, such as user=alice"
        raise InvalidError(reason, field="labels")
    if MODEL in labels:
        raise InvalidError("names no person, and cannot be erased", field=f"labels.{MODEL}")
    [pair] = labels.items()
    return pair


class Eraser(Struct, frozen=True):
    """With no `label`, it erases everything. Once its `salt` is gone, no alias can be traced."""

    label: str
    value: str
    salt: str
    cap_names: frozenset[str] = frozenset()  # of caps that matched the value, and may bear it

    def alias(self, value: str) -> str:
        if not value or re.fullmatch(_ALIAS, value):
            return value
        digits = blake2b(value.encode(), key=self.salt.encode(), digest_size=8).hexdigest()
        return f"{ERASED}-{digits}"

    def concerns(self, labels: Labels) -> bool:
        return labels.get(self.label) == self.value if self.label else True

    def value_of(self, label: str, value: str) -> str:
        if label == MODEL or (self.label and (label, value) != (self.label, self.value)):
            return value
        return self.alias(value)

    def labels(self, labels: Labels) -> dict[str, str]:
        """Among a person's own labels, another may repeat their value."""
        if not self.concerns(labels):
            return dict(labels)
        return {label: self.on_own_row(label, value) for label, value in labels.items()}

    def on_own_row(self, label: str, value: str) -> str:
        if self.label and label == KEY_LABEL:
            return self.text(value, 200)
        return value if label == MODEL else self.value_of(self.label, value)

    def text(self, text: str, most: int | None = None) -> str:
        """A name, reason or note, without the value wherever that stands as a word."""
        if not self.label:
            return text and ERASED
        return self._replaced(text, self.value)[:most]

    def tenant_name(self, name: str) -> str:
        """A user who is called after their firm must not rename it."""
        return self.text(name) if not self.label or name == self.value else name

    def cap_name(self, name: str) -> str:
        """The admin names a cap after what it matches, with a dash for each odd character."""
        if name not in self.cap_names:
            return name
        spelled = re.sub(r"[^\w.]+", "-", self.value)
        if self.label and name == self._replaced(self._replaced(name, self.value), spelled):
            return name
        return self.alias(name)

    def _replaced(self, text: str, word: str) -> str:
        found = re.compile(rf"({_ALIAS})|(?<![^\W_]){re.escape(word)}(?![^\W_])", re.IGNORECASE)
        return found.sub(lambda match: match[1] or self.alias(self.value), text)
