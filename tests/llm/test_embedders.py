import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scripted_server import Reply, ScriptedServer, bag_of_words

from curricle.core.errors import InputError, Paused
from curricle.llm.embedders import load_embedder
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

TEXTS = ["the search tool timed out", "the booking tool timed out again", "wrong currency in a price"]


def assert_embeds(embedder):
    vectors = embedder.embed([*TEXTS, "", "\ud800", "long " * 2000])
    assert np.linalg.norm(vectors[:3], axis=1) == pytest.approx(1, abs=0.01)
    assert np.isfinite(vectors).all()
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2


@pytest.mark.parametrize("name", ["onnx", "text"])
def test_local_embedders_put_like_near_like(name):
    assert_embeds(load_embedder(name))
    assert load_embedder(name) is load_embedder(name)


def test_an_endpoint_is_paid_once():
    with ScriptedServer() as server, Database.write(None, "ingest") as database:
        for _ in range(2):
            journal = StoredJournal(database)
            assert_embeds(load_embedder(server.model(usd_per_million_input=1), journal))
    assert len(server.embedding_requests) == 1
    assert journal.usd > 0


@pytest.mark.parametrize(
    ("reply", "error"),
    [(Reply(status=503), Paused), (Reply(status=400), InputError), (Reply(body='{"data": []}'), InputError)],
)
def test_an_endpoints_faults_are_explained(reply, error, monkeypatch):
    monkeypatch.setattr("curricle.llm.connection._FIRST_WAIT", 0)
    with ScriptedServer(embed=lambda text: reply) as server, pytest.raises(error, match="The embedder"):
        load_embedder(server.model()).embed(TEXTS)


def test_a_refused_key_pauses_at_once():
    with ScriptedServer(embed=lambda text: Reply(status=401)) as server, pytest.raises(Paused, match="SCRIPTED_API"):
        load_embedder(server.model()).embed(TEXTS)
    assert len(server.embedding_requests) == 1


@pytest.mark.parametrize(("most", "status", "refusals"), [(32, 413, 0), (10, 413, 2), (10, 422, 2)])
def test_requests_shrink_to_what_the_server_takes(most, status, refusals):
    def embed(text):
        too_many = len(server.embedding_requests[-1]["input"]) > most
        return Reply("too many", status=status) if too_many else bag_of_words(text)

    texts = [f"text {n}" for n in range(70)]
    with ScriptedServer(embed=embed) as server:
        vectors = load_embedder(server.model()).embed(texts)
    assert (vectors > 0).tolist() == [[x > 0 for x in bag_of_words(text)] for text in texts]
    assert sum(len(request["input"]) > most for request in server.embedding_requests) == refusals


def test_a_misspelt_embedder_is_refused():
    with pytest.raises(InputError, match="Did you mean 'onnx'"):
        load_embedder("onx")


def test_without_the_model_ingest_says_so_and_uses_text_features(tmp_path):
    rows = [{"id": n, "scenario": n, "score": 0, "feedback": text} for n, text in enumerate(TEXTS)]
    (source := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = subprocess.run(
        [sys.executable, "-m", "curricle", "patterns", "ingest", source, "--run", tmp_path / "run", "--json"],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Using scikit-learn text features" in done.stderr
    assert json.loads(done.stdout)["patterns"] == 2
