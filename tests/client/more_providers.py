"""The mock provider, with Gemini's and Bedrock's routes too."""

import base64
import json
import re
import struct
from urllib.parse import unquote
from zlib import crc32

from tests.client import providers
from tests.client.providers import WORDS

INPUTS, OUTPUTS = 20, 40
NOVA, BEDROCK_CLAUDE = "amazon.nova-pro-v1:0", "anthropic.claude-sonnet-4-5-20250929-v1:0"


def frame(kind, event):
    """One message of AWS's binary event stream."""
    named = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack("B", len(name))
        + name.encode()
        + struct.pack(">BH", 7, len(text))
        + text.encode()
        for name, text in named.items()
    )
    payload = json.dumps(event).encode()
    sizes = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = sizes + struct.pack(">I", crc32(sizes)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def gemini(model, action):
    def part(text, **more):
        content = {"role": "model", "parts": [{"text": text}]}
        return {"candidates": [{"content": content, **more}], "modelVersion": model}

    counts = {"promptTokenCount": INPUTS, "candidatesTokenCount": OUTPUTS}
    usage = {"usageMetadata": counts | {"totalTokenCount": INPUTS + OUTPUTS}}
    if action == "generateContent":
        return part("".join(WORDS), finishReason="STOP") | usage
    events = [*map(part, WORDS[:-1]), part(WORDS[-1], finishReason="STOP") | usage]
    return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]


def bedrock(model, action):
    usage = {"inputTokens": INPUTS, "outputTokens": OUTPUTS, "totalTokens": INPUTS + OUTPUTS}
    if action == "converse":
        message = {"role": "assistant", "content": [{"text": "".join(WORDS)}]}
        return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}
    if action == "converse-stream":
        return [
            *(frame("contentBlockDelta", {"delta": {"text": word}}) for word in WORDS),
            frame("messageStop", {"stopReason": "end_turn"}),
            frame("metadata", {"usage": usage}),
        ]
    body = {"model": providers.CLAUDE, "stream": action != "invoke"}
    answer = providers.messages(body, INPUTS, OUTPUTS)
    if action == "invoke":
        return answer
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in answer)
    return [frame("chunk", {"bytes": event}) for event in encoded]


ROUTES = {r"/v1\w*/models/(.+):(\w+)": gemini, r"/model/(.+)/([\w-]+)": bedrock}


class Handler(providers.Handler):
    def do_POST(self):
        for pattern, route in ROUTES.items():
            if found := re.match(pattern, unquote(self.path)):
                return self.answer(route, *found.groups())
        return super().do_POST()

    def answer(self, route, model, action):
        provider = self.server
        provider.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if provider.faults:
            return self.send_json(provider.faults.popleft(), {"message": "A scripted failure."})
        provider.billed.append((model, INPUTS, OUTPUTS, 0, 0))
        answer = route(model, action)
        if isinstance(answer, dict):
            return self.send_json(200, answer)
        kind = "text/event-stream" if route is gemini else "application/vnd.amazon.eventstream"
        self.start(200, kind, "Transfer-Encoding", "chunked")
        for piece in [*answer, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            provider.flowing.wait(10)
        return None

    def send_json(self, status, answer):
        content = json.dumps(answer).encode()
        self.start(status, "application/json", "Content-Length", len(content))
        self.wfile.write(content)


class Provider(providers.Provider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
