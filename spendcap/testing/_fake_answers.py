"""Well-formed, repeatable and meaningless answers: the more words in common, the likelier."""

import json
import re
from collections.abc import Mapping
from typing import Any

from spendcap.rules.questions import ChoiceQuestion, Content, NoulQuestion, Question


def answer(question: Question, state: Content) -> dict[str, Any]:
    if isinstance(question, NoulQuestion):
        criteria = question.criteria or {}
        sides = {"yes": [question.instructions, criteria.get("true")], "no": criteria.get("false")}
        return {"type": "noul", "noul": _shares(sides, state)["yes"]}
    if isinstance(question, ChoiceQuestion):
        shares = _shares({label: [label, text] for label, text in question.criteria.items()}, state)
        own: dict[str, Any] = {"choice": max(shares, key=shares.__getitem__)}
    else:
        legend = {str(level): text for level, text in enumerate(question.criteria)}
        shares = _shares(legend, state)
        own = {"score": sum(int(level) * p for level, p in shares.items()), "legend": legend}
    confidence = max(shares.values())
    return {"type": question.type, **own, "confidence": confidence, "probabilities": shares}


def _shares(options: Mapping[str, object], state: Content) -> dict[str, float]:
    words = _words(state)
    weights = {name: 1 + 4 * len(_words(text) & words) for name, text in options.items()}
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def _words(content: object) -> set[str]:
    return set(re.findall(r"\w{4,}", json.dumps(content, ensure_ascii=False).lower())) - {"null"}
