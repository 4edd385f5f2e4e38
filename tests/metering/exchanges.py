"""Requests and replies in each provider's format. A reply is given whole, and as its events."""

import json
from typing import NamedTuple

OPENAI = "https://api.openai.com/v1"
CHAT, RESPONSES = f"{OPENAI}/chat/completions", f"{OPENAI}/responses"
MESSAGES = "https://api.anthropic.com/v1/messages"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
OPENROUTER = "https://openrouter.ai/api/v1/chat/completions"
CLAUDE = "claude-sonnet-4-5"
HELLO = [{"role": "user", "content": "Hello"}]
CONTENTS = [{"role": "user", "parts": [{"text": "Hello"}]}]


class Answer(NamedTuple):
    whole: dict | None
    events: list


def ask(model="gpt-4o", *parts, **more):
    """A chat completion or, with `max_tokens`, just as well a message."""
    messages = [{"role": "user", "content": list(parts)}] if parts else HELLO
    return {"model": model, "messages": messages, **more}


def ask_claude(*parts, **more):
    return ask(CLAUDE, *parts, **{"max_tokens": 1000, **more})


def ask_response(**more):
    return {"model": "gpt-4o", "input": "Hello", "max_output_tokens": 1000, **more}


def gemini_url(model="gemini-2.5-flash", base=GOOGLE):
    return f"{base}/models/{model}:generateContent"


def sse(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def word(text="Hi", **head):
    return {**head, "choices": [{"index": 0, "delta": {"content": text}}]}


def chat(inputs, outputs, *, words=1, head=None, **usage):
    head = {"id": "chat-1", **(head or {})}
    usage = {"prompt_tokens": inputs, "completion_tokens": outputs, **usage}
    choice = {"index": 0, "message": {"content": "Hi " * words}, "finish_reason": "stop"}
    events = [*[word("Hi ", **head)] * words, {**head, "choices": [], "usage": usage}, "[DONE]"]
    return Answer({**head, "choices": [choice], "usage": usage}, events)


def response(inputs, outputs, *items, **more):
    text = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    usage = {"input_tokens": inputs, "output_tokens": outputs}
    whole = {"id": "resp-1", "output": [*items, text], "usage": usage, **more}
    events = [
        {"type": "response.created", "response": {"id": "resp-1", "usage": None}},
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.completed", "response": whole},
    ]
    return Answer(whole, events)


def message(inputs, outputs, model=CLAUDE, **usage):
    head = {"id": "msg-1", "type": "message", "model": model}
    usage = {"input_tokens": inputs, "output_tokens": outputs, **usage}
    start = {**head, "usage": {"input_tokens": inputs, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "usage": usage},
        {"type": "message_stop"},
    ]
    return Answer({**head, "content": [{"type": "text", "text": "Hi"}], "usage": usage}, events)


def gemini(inputs, outputs, *, candidate=None, **usage):
    said = {"content": {"parts": [{"text": "Hi"}]}}
    usage = {"promptTokenCount": inputs, "candidatesTokenCount": outputs, **usage}
    last = {**said, "finishReason": "STOP", **(candidate or {})}
    whole = {"responseId": "gem-1", "candidates": [last], "usageMetadata": usage}
    return Answer(whole, [{"candidates": [said], "usageMetadata": {"promptTokenCount": 1}}, whole])
