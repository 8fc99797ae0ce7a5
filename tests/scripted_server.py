"""An OpenAI-compatible server on loopback that says what a test tells it to.

with ScriptedServer(["first reply", Reply(status=429), {"sent": "as JSON"}]) as server:  # The last one repeats.
    ...server.url, server.model(concurrency=1), server.requests...

with ScriptedServer(lambda request: request["messages"][-1]["content"].upper()) as server: ...
"""

import base64
import json
import re
import struct
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    content: object = ""
    """The message's text; under an error status, the error's."""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    finish_reason: str = "stop"
    message: dict = field(default_factory=dict)
    """Further fields of the message, such as refusal or tool_calls."""
    usage: tuple | None = (100, 10)
    """Tokens read and written, then any that only the total counts."""
    delay: float = 0.0
    body: str | None = None
    """Sent in place of the whole completion."""
    hang_up: bool = False


def bag_of_words(text, size=64):
    vector = [0.0] * size
    for word in re.findall(r"\w+", text.lower()) or [""]:
        vector[zlib.crc32(word.encode()) % size] += 1.0
    return vector


def shown(request):
    """The data that a judgment was asked about."""
    return json.loads(request["messages"][1]["content"])


def judge(request):
    """A script that makes every judgment by rule. A failure's label is its feedback, up to the first colon."""
    data = shown(request)
    if "verdict" in data:
        label = data["verdict"].partition(":")[0] or "no feedback"
        return {"symptom": f"Shows {label}.", "cause": f"Caused by {label}.", "label": label}
    if "failure" in data:
        names = data["failure"]["label"].split(" and ")
        ids = [pattern["id"] for name in names for pattern in data["patterns"] if pattern["label"] == name]
        return {"pattern_ids": ids}
    if "failures" in data:
        return {"label": data["failures"][0].partition(":")[0]}
    if "one" in data:
        is_same = data["one"][0].partition(":")[0] == data["other"][0].partition(":")[0]
        return {"mistakes": "same" if is_same else "unrelated"}
    if '"ratings"' in request["messages"][0]["content"]:
        axes = {"reason": "By activity.", "fixability": 0.5, "breadth": 0.5, "side_effect": 0.5}
        return {"ratings": [{"id": arm["id"], "severity": arm["activity"], **axes} for arm in data["patterns"]]}
    is_promising = any(arm["activity"] > 0.5 and arm["pull_count"] < 2 for arm in data["patterns"])
    return {"reason": "By activity.", "action": "pull" if is_promising else "draw"}


class ScriptedServer:
    """`script` is a list of replies, or a function from a request's body to one. `embed` may return a Reply too."""

    def __init__(self, script=("ok",), *, embed=bag_of_words):
        self.script, self.embed = script, embed
        self.requests, self.embedding_requests, self.authorizations = [], [], []
        self.paths = []
        self.most_in_flight = 0
        self._in_flight = 0
        self._mutex = threading.Lock()
        self._closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def model(self, name="scripted", **settings):
        from curricle import Model

        return Model(name, base_url=self.url, **{"api_key_env": "SCRIPTED_API_KEY", **settings})

    def chat(self, request):
        with self._mutex:
            position = len(self.requests)
            self.requests.append(request)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            reply = self.script(request) if callable(self.script) else self.script[min(position, len(self.script) - 1)]
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            self._closing.wait(reply.delay)
        finally:
            with self._mutex:
                self._in_flight -= 1
        content = json.dumps(reply.content) if isinstance(reply.content, dict | list) else reply.content
        message = {"role": "assistant", "content": content, **reply.message}
        body = {"id": f"chat-{position}", "object": "chat.completion", "created": 0, "model": request.get("model")}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": reply.finish_reason}]
        if reply.usage:
            read, written, *_ = reply.usage
            body["usage"] = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": sum(reply.usage)}
        return reply, body

    def embeddings(self, request):
        self.embedding_requests.append(request)
        texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
        data = []
        for index, text in enumerate(texts):
            vector = self.embed(text)
            if isinstance(vector, Reply):
                return vector, {}
            vector = [float(x) for x in vector]
            if request.get("encoding_format") == "base64":
                vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        tokens = sum(len(text.split()) for text in texts)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return Reply(), {"object": "list", "model": request.get("model"), "data": data, "usage": usage}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner = self.server.owner
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        owner.authorizations.append(self.headers.get("Authorization"))
        owner.paths.append(self.path)
        route = {"/v1/chat/completions": owner.chat, "/v1/embeddings": owner.embeddings}.get(self.path.split("?")[0])
        reply, body = route(request) if route else (Reply("no such route", status=404), {})
        if reply.hang_up:
            return
        if reply.status != 200:
            body = {"error": {"message": reply.content or "scripted error", "type": "scripted"}}
        payload = (json.dumps(body) if reply.body is None else reply.body).encode()
        with suppress(ConnectionError):  # The client may have timed out.
            self.send_response(reply.status)
            headers = {"Content-Type": "application/json", "Content-Length": len(payload), **reply.headers}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *arguments):
        pass
