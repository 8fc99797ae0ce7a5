"""The client against a real server. The model is tiny: it proves the protocol, and says nothing of quality."""

import json
import socket
import subprocess
import time
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from curricle import Model
from curricle.bandit.arms import Arm, Situation
from curricle.bandit.model_judges import model_explorer, model_priority, model_rater
from curricle.core.records import Rating, Trial
from curricle.llm.chat import Answer, ChatClient, ModelFailure, quote
from curricle.llm.connection import Connection
from curricle.llm.embedders import load_embedder
from curricle.llm.endpoint import Endpoint
from curricle.llm.replies import reply_schema
from curricle.llm.tokens import count_tokens
from curricle.patterns.model_extractor import ModelExtractor
from curricle.patterns.model_extractor_evidence import evidence
from curricle.patterns.registry import Pattern
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAILURE = Trial("t1", "s1", 0.0, "Count my unread mail.", "Expected 42, got 10.", "list_mail(page=1) -> 10 of 42")


class Capital(Answer):
    capital: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("server") / "log"
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32 --default-seed 0"
    with log.open("w") as output:
        server = subprocess.Popen(["transformers", "serve", NAME, *options.split()], stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not is_listening(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        # A dollar a token, so that the journal's total is the server's own count.
        prices = {"usd_per_million_input": 1e6, "usd_per_million_output": 1e6}
        yield Model(NAME, f"http://127.0.0.1:{port}/v1", "NO_KEY", max_output_tokens=40, concurrency=1, **prices)
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def database():
    with Database.write(None, "search") as database:
        yield database


def endpoint(model, database):
    return Endpoint(model, Connection(model), StoredJournal(database))


def replies(database):
    return [json.loads(row["value"]) for row in database.query("SELECT value FROM journal")]


def test_concurrent_calls_are_answered_priced_and_replayed(model, database):
    questions = [f"What is the capital of {country}? Answer in one word." for country in ("France", "Italy")]
    journal = StoredJournal(database)
    client = ChatClient(replace(model, concurrency=2), journal)
    answers = client.map(client.text, questions)
    assert "Paris" in answers[0]
    assert "Rome" in answers[1]
    assert 40 < journal.usd < 2 * endpoint(model, database).at_most_usd([{"content": questions[0]}], None)

    resumed = StoredJournal(database)
    replay = ChatClient(replace(model, timeout=0.001), resumed)  # Too short for any real call.
    assert replay.map(replay.text, questions) == answers
    assert resumed.usd == journal.usd


def test_a_cut_off_reply_is_never_returned(model, database):
    with pytest.raises(ModelFailure, match="cut off"):
        ChatClient(replace(model, max_output_tokens=2), StoredJournal(database)).text("Tell me a long story.")


def test_a_request_for_structured_output_is_taken(model, database):
    messages = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]
    assert "Paris" in endpoint(model, database).send(messages, reply_schema(Capital))[0].text


def test_all_three_judgments_end_in_a_valid_answer_or_a_recorded_fallback(model, database):
    client = ChatClient(model, StoredJournal(database))
    situation = Situation(2, [Arm("p1", "reads only the first page", ("s1",))], 10, 3)

    extractor = ModelExtractor(client, load_embedder("text"))
    finding = extractor.extract([FAILURE], [Pattern("p1", "reads only the first page")]).get("t1")
    odds = model_priority(model_rater(client), lambda _: {"p1": Rating(1, 1, 1, 0)}, 0.15, 0)(situation)["p1"]
    decision = model_explorer(client, lambda _: "pull")(situation)

    assert finding.patterns if finding else "after 2 repairs" in extractor.failures["t1"]
    assert odds.probability == 1
    for judgment in (odds, decision):
        assert judgment.judge == "model" or "after 2 repairs" in judgment.reason
    assert len(replies(database)) >= 3
    assert all(reply.get("text") for reply in replies(database))


@pytest.mark.parametrize(
    "line",
    [
        "The agent stopped reading after the first page of results.\n",
        '{"id": "9f8a7c6e-1b2d-4e3f", "time": "2024-03-05T10:15:00Z", "ok": false}\n',
        '  File "/app/tools/mail.py", line 88, in list_mail\n',
    ],
)
def test_the_token_estimate_bounds_a_real_tokenizer(line):
    shown = quote(evidence(replace(FAILURE, trace=line * 1000), 2000))
    assert 1000 < len(AutoTokenizer.from_pretrained(NAME).encode(shown)) <= count_tokens(shown) <= 2000
