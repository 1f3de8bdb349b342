"""A server on the loopback that speaks Anthropic's and OpenAI's protocols, and fails as it is told to."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import claude_mock

KEY = "dummy-key"
_FINISH = {"end_turn": "stop", "max_tokens": "length", "refusal": "content_filter"}


class Status(NamedTuple):
    code: int
    retry_after: object = None


class Reply(NamedTuple):
    """`drop` is `connection` to break off within the body, and `stream` to end it properly but too soon."""

    text: str
    reason: str = "end_turn"
    drop: str = ""


class Raw(NamedTuple):
    """A response that is sent as it is."""

    body: str
    code: int = 200
    kind: str = "application/json"


def chunks(reply, usage):
    rows = [{"choices": [{"index": 0, "delta": {"content": part}}]} for part in (reply.text[:9], reply.text[9:])]
    rows.append({"choices": [{"index": 0, "delta": {}, "finish_reason": _FINISH[reply.reason]}]})
    rows += [{"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}}] * usage
    return [*(f"data: {json.dumps(row)}\n\n" for row in rows), "data: [DONE]\n\n"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self, body=None):
        if raw := self.server.first_contact(body):
            return self.raw(raw)
        return self.whole(200 if self.authorised else 401, {"id": "m"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not (self.authorised and body.get("stream")):
            return self.do_GET(body)
        self.server.requests.append(body | {"at": time.monotonic()})
        reply = self.server.answer(body)
        if isinstance(reply, Raw):
            return self.raw(reply)
        if isinstance(reply, Status):
            error = {"type": "error", "error": {"type": "some_error", "message": "the cause"}}
            return self.whole(reply.code, error, reply.retry_after)
        reply = Reply(reply) if isinstance(reply, str) else reply
        events = chunks(reply, "stream_options" in body) if "chat" in self.path else claude_mock.events(*reply[:2])
        sent = "".join(events[:2] if reply.drop else events).encode()
        return self.respond(200, "text/event-stream", sent, len(sent) + 100 * (reply.drop == "connection"))

    @property
    def authorised(self):
        return self.headers.get("authorization") == f"Bearer {KEY}" or self.headers.get("x-api-key") == KEY

    def raw(self, raw):
        self.respond(raw.code, raw.kind, sent := raw.body.encode(), len(sent))

    def whole(self, status, data, retry_after=None):
        self.respond(status, "application/json", sent := json.dumps(data).encode(), len(sent), retry_after)

    def respond(self, status, kind, sent, length, retry_after=None):
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": length, "retry-after": retry_after}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(monkeypatch):
    """Set the server's `answer` to a function of a request's body. Its `requests` are those that asked for a stream.

    Any other request succeeds if it has the key, unless `first_contact` returns a `Raw` for its body.
    """
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.first_contact = lambda body: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def in_turn(*replies):
    """The last one is repeated."""
    left = list(replies)
    return lambda body: left.pop(0) if len(left) > 1 else left[0]
