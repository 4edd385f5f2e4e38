"""A mock of the OpenAI and Anthropic APIs on a loopback port, with a tally of what it bills."""

import gzip
import json
import threading
from collections import Counter, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai

CACHE_READ, CACHE_WRITE, WORDS = 7, 3, ["One", " two", " three"]
GPT, CLAUDE, EMBEDDER = "gpt-4o", "claude-sonnet-4-5", "text-embedding-3-small"
HELLO = [{"role": "user", "content": "Say something of three words, and say it in English."}]


class Provider(ThreadingHTTPServer):
    """`faults` scripts the next paid requests: a status, "hang up", "cut" or "no usage"."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.flowing = threading.Event()  # While clear, a reply stops after its first part.
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        self.bodies = []
        self.billed = []  # (model, input tokens with the cached, output, cache read, cache write)
        self.faults = deque()
        self.flowing.set()

    @property
    def tally(self):
        total = Counter(attempts=len(self.bodies))
        for _, inputs, outputs, *_ in self.billed:
            total.update(input_tokens=inputs, output_tokens=outputs)
        return dict(+total)

    def openai(self, transport, **options):
        http = httpx2.Client(transport=transport)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="k", http_client=http, **options)

    def anthropic(self, transport, **options):
        http = httpx2.Client(transport=transport)
        return anthropic.Anthropic(base_url=self.url, api_key="k", http_client=http, **options)

    def async_openai(self, transport):
        http = httpx2.AsyncClient(transport=transport)
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="k", http_client=http)

    def async_anthropic(self, transport):
        http = httpx2.AsyncClient(transport=transport)
        return anthropic.AsyncAnthropic(base_url=self.url, api_key="k", http_client=http)


def chat(body, inputs, outputs):
    usage = {
        "prompt_tokens": inputs,
        "completion_tokens": outputs,
        "total_tokens": inputs + outputs,
        "prompt_tokens_details": {"cached_tokens": CACHE_READ, "audio_tokens": None},
        "completion_tokens_details": None,
    }
    head = {"id": "c", "created": 1, "model": body["model"].replace(GPT, "gpt-4o-2024-08-06")}
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(WORDS)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return {**head, "object": "chat.completion", "choices": choices, "usage": usage}
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, "choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS]
    if body.get("stream_options", {}).get("include_usage"):
        chunks = [{**chunk, "usage": None} for chunk in chunks]
        chunks.append({**head, "choices": [], "usage": usage})
    return [*chunks, "[DONE]"]


def responses(body, inputs, outputs):
    usage = {
        "input_tokens": inputs,
        "output_tokens": outputs,
        "input_tokens_details": {"cached_tokens": CACHE_READ, "cache_write_tokens": 0},
    }
    text = [{"type": "output_text", "text": "".join(WORDS), "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "content": text}]
    whole = {"id": "r", "object": "response", "model": body["model"], "output": output}
    if not body.get("stream"):
        return {**whole, "usage": usage}
    return [
        {"type": "response.created", "response": {**whole, "output": [], "usage": None}},
        *({"type": "response.output_text.delta", "delta": word} for word in WORDS),
        {"type": "response.completed", "response": {**whole, "usage": usage}},
    ]


def embeddings(body, inputs, outputs):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": inputs, "total_tokens": inputs}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def messages(body, inputs, outputs):
    usage = {
        "input_tokens": inputs - CACHE_READ - CACHE_WRITE,
        "cache_read_input_tokens": CACHE_READ,
        "cache_creation_input_tokens": CACHE_WRITE,
        "output_tokens": outputs,
    }
    head = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        content = [{"type": "text", "text": "".join(WORDS)}]
        return {**head, "content": content, "stop_reason": "end_turn", "usage": usage}
    start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    deltas = ({"type": "text_delta", "text": word} for word in WORDS)
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": outputs, "input_tokens": None},
        },
        {"type": "message_stop"},
    ]


# For each route: its reply, and the cached tokens that it reports as read and as written.
ROUTES = {
    "/v1/chat/completions": (chat, CACHE_READ, 0),
    "/v1/responses": (responses, CACHE_READ, 0),
    "/v1/embeddings": (embeddings, 0, 0),
    "/v1/messages": (messages, CACHE_READ, CACHE_WRITE),
}
LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # The caller hung up.
            super().handle()

    def do_GET(self):
        self.server.flowing.wait(10)
        self.reply(200, {"object": "list", "data": [{"id": GPT, "object": "model"}]})

    def do_POST(self):
        provider, path = self.server, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if path.endswith("/count_tokens"):
            return self.reply(200, {"input_tokens": 12})
        with provider.lock:
            provider.bodies.append(body)
            fault = provider.faults.popleft() if provider.faults else None
        if isinstance(fault, int):
            return self.reply(fault, {"error": {"message": "A scripted failure."}})
        if path not in ROUTES:
            return self.reply(200, {"created": 1, "data": []})
        route, *cached = ROUTES[path]
        inputs = 10 + len(json.dumps(body.get("messages") or body["input"])) // 4
        limit = min([40, *(body[name] for name in LIMITS if name in body)])
        outputs = 0 if route is embeddings else limit * body.get("n", 1)
        provider.billed.append((body["model"], inputs, outputs, *cached))
        answer = route(body, inputs, outputs)
        if fault == "hang up":
            self.close_connection = True
        elif isinstance(answer, list):
            self.stream(answer, cut=fault == "cut")
        else:
            provider.flowing.wait(10)
            self.reply(200, {**answer, "usage": None} if fault == "no usage" else answer)
        return None

    def reply(self, status, answer):
        content = gzip.compress(json.dumps(answer).encode())
        self.start(status, "application/json", "Content-Length", len(content), gzipped=True)
        self.wfile.write(content)

    def stream(self, events, *, cut):
        self.start(200, "text/event-stream; charset=utf-8", "Transfer-Encoding", "chunked")
        for event in events[:2] if cut else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            frame = f"{name}data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
            self.server.flowing.wait(10)
        if cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def start(self, status, content_type, framing, value, *, gzipped=False):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("retry-after-ms", "1")
        self.send_header(framing, str(value))
        if gzipped:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()

    def log_message(self, *_):
        pass
