"""Opik's own GepaOptimizer, with scripted models and a stand-in for its backend on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import opik
import pytest
from opik_optimizer import ChatPrompt, GepaOptimizer
from reflection import reflect
from skills import MISTAKES, SEED, TRAIN, settings, skills_in

import curricle

ID = "01900000-0000-7000-8000-000000000000"
ITEMS = [
    {
        "id": str(UUID(int=UUID(ID).int + number)),
        "source": "sdk",
        "data": {"question": f"{task['input']}: {task['skill']}", "answer": f"Not: {MISTAKES[task['skill']]}"},
    }
    for number, task in enumerate(TRAIN)
]


class Backend(BaseHTTPRequestHandler):
    """Holds one dataset, and accepts whatever else it is sent."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        items = ITEMS if f"/datasets/{ID}/items" in self.path else []
        body = json.dumps({"id": ID, "name": "desk", "dataset_name": "desk", "content": items, "total": len(items)})
        if self.path.endswith("/datasets/items/stream"):
            body = "".join(f"{json.dumps(item)}\n" for item in ITEMS)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def dataset(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Backend) as backend:
        threading.Thread(target=backend.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPIK_URL_OVERRIDE", f"http://127.0.0.1:{backend.server_port}/api")
        monkeypatch.setenv("OPIK_CONFIG_PATH", str(tmp_path / "opik.config"))
        yield opik.Opik().get_dataset("desk")
        opik.flush_tracker()
        backend.shutdown()


def test_one_dataset_for_both_is_split_and_the_prompt_improves(server, dataset, caplog):
    def model(request):
        if request["messages"][0]["role"] != "system":
            return reflect(request)
        system, question = (message["content"] for message in request["messages"])
        return "done" if question.split()[-1] in system else "failed"

    def done(dataset_item, llm_output):
        return float(llm_output == "done")

    server.script = model
    prompt = ChatPrompt(system=SEED["prompt"], user="{question}", model="openai/scripted")
    with curricle.gepa.swapped_in(settings=settings()):
        result = GepaOptimizer("openai/scripted", verbose=0).optimize_prompt(prompt, dataset, done, max_trials=3)
    assert "The valset overlaps the trainset, so curricle made a seeded split" in caplog.text
    assert len(skills_in({"prompt": result.prompt.get_messages()[0]["content"]})) >= 3
    assert result.score > result.initial_score
