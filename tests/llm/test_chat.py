import json
import time
from dataclasses import replace

import pytest
from model_calls import CALL_USD, GOOD, PRICES, Pick, ask, client_of, new_journal
from scripted_server import Reply, ScriptedServer

from curricle import Model, Outage
from curricle.core.errors import InputError, OverBudget
from curricle.llm.chat import ChatClient, CutOff, ModelFailure, PromptTooLong
from curricle.llm.tokens import count_tokens
from curricle.store.database import Database
from curricle.store.journal import StoredJournal


def test_asks_for_structured_output_with_a_strict_schema():
    with ScriptedServer([GOOD]) as server:
        assert ask(client_of(server)) == GOOD
    (request,) = server.requests
    wanted = request["response_format"]["json_schema"]
    assert wanted["strict"]
    assert wanted["schema"]["required"] == ["pick", "confidence"]
    assert wanted["schema"]["additionalProperties"] is False


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (Reply('{"pick": "a", "confi', finish_reason="length"), "cut off"),
        (Reply(f"A draft: {json.dumps(GOOD)}, but on reflection", finish_reason="length"), "cut off"),
        (Reply(None, message={"refusal": "I cannot help."}), "refusal"),
        (Reply("", finish_reason="content_filter"), "refusal"),
        ("Sorry, I can't help with that.", "no complete JSON"),
        ({"pick": "invented", "confidence": 1}, "invented is not on the list"),
        ({"pick": "a", "confidence": 7}, "confidence"),
        ('{"pick": "a", "confidence": NaN}', "confidence"),
        ({"pick": "a"}, "confidence"),
    ],
)
def test_a_bad_reply_is_sent_back_with_its_problem_and_both_are_paid_for(bad, told):
    journal = new_journal()
    with ScriptedServer([bad, GOOD]) as server:
        assert ask(client_of(server, journal, **PRICES)) == GOOD
    assert told in server.requests[1]["messages"][-1]["content"]
    assert journal.usd == pytest.approx(2 * CALL_USD)


def test_repairs_are_bounded_stay_in_budget_and_warn_once(caplog):
    with ScriptedServer(["nonsense " * 5000]) as server:
        client = client_of(server, max_prompt_tokens=2000)
        for letter in "xy":
            with pytest.raises(ModelFailure, match="after 2 repairs"):
                ask(client, letter * 3 * (client.room("Pick one.", Pick) - 1))
    assert len(server.requests) == 6
    assert max(sum(count_tokens(m["content"]) for m in r["messages"]) for r in server.requests) <= 2000
    assert caplog.text.count("Offline rules") == 1


@pytest.mark.parametrize(("refused", "rejections"), [({"json_schema"}, 1), ({"json_schema", "json_object"}, 3)])
def test_learns_once_which_formats_the_server_rejects(refused, rejections):
    def script(request):
        return Reply("bad request", status=400) if request.get("response_format", {}).get("type") in refused else GOOD

    with ScriptedServer(script) as server:
        client = client_of(server)
        assert ask(client, 1) == ask(client, 2) == GOOD
    assert len(server.requests) == rejections + 2


def test_switches_to_the_token_limit_that_reasoning_models_take():
    complaint = Reply("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", status=400)
    with ScriptedServer(lambda request: complaint if "max_tokens" in request else GOOD) as server:
        assert ask(client_of(server, max_output_tokens=77)) == GOOD
    assert server.requests[-1]["max_completion_tokens"] == 77
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


def test_a_prompt_too_long_for_the_server_names_the_setting():
    too_long = Reply("This model's maximum context length is 2048 tokens", status=400)
    with ScriptedServer([too_long]) as server, pytest.raises(PromptTooLong, match="max_prompt_tokens"):
        ask(client_of(server))
    assert len(server.requests) == 1


def test_waits_as_long_as_retry_after_says():
    times = []

    def script(request):
        times.append(time.monotonic())
        return Reply(status=429, headers={"Retry-After": "1"}) if len(times) == 1 else GOOD

    with ScriptedServer(script) as server:
        assert ask(client_of(server)) == GOOD
    assert times[1] - times[0] >= 1


def test_retry_after_outlasts_the_call_that_got_it(monkeypatch):
    monkeypatch.setattr("curricle.llm.connection._RETRIES", 0)
    with ScriptedServer([Reply(status=429, headers={"Retry-After": wait}) for wait in ("1", "3600")]) as server:
        client = client_of(server)
        ended = []
        for occasion, reason in enumerate(["429", "429", "left alone"]):
            with pytest.raises(ModelFailure, match=reason):
                ask(client, occasion=occasion)
            ended.append(time.monotonic())
    assert ended[1] - ended[0] > 0.5
    assert len(server.requests) == 2


@pytest.mark.parametrize("fault", [Reply(status=500), Reply(status=503), Reply(hang_up=True), Reply("late", delay=60)])
def test_a_passing_fault_is_retried(fault):
    with ScriptedServer([fault, GOOD]) as server:
        assert ask(client_of(server, timeout=1.5)) == GOOD


def test_a_dead_endpoint_gets_one_try_a_call_until_it_answers():
    with ScriptedServer([Reply(status=502)] * 5 + [GOOD, Reply(status=502), GOOD]) as server:
        client = client_of(server)
        for occasion, requests in enumerate([4, 5]):
            with pytest.raises(ModelFailure, match="502"):
                ask(client, occasion=occasion)
            assert len(server.requests) == requests
        assert ask(client, occasion=2) == ask(client, occasion=3) == GOOD


@pytest.mark.parametrize("body", ["<html>Welcome</html>", "[]", '{"choices": []}', '{"choices": [{"message": null}]}'])
def test_a_reply_that_is_no_completion_is_a_failure(body):
    with ScriptedServer([Reply(body=body)]) as server, pytest.raises(ModelFailure, match="not a chat completion"):
        ask(client_of(server))


def test_content_may_come_in_parts():
    parts = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": json.dumps(GOOD)}]
    with ScriptedServer([Reply(message={"content": parts})]) as server:
        assert ask(client_of(server)) == GOOD


def test_a_resume_replays_answers_and_asks_again_for_what_an_outage_lost(tmp_path):
    with ScriptedServer(["junk", GOOD, Reply(status=503)]) as server, Database.write(tmp_path, "search") as database:
        client = client_of(server, StoredJournal(database), **PRICES)
        assert ask(client, 1) == GOOD
        with pytest.raises(ModelFailure, match="503"):
            ask(client, 2)
    with ScriptedServer([GOOD]) as server, Database.write(tmp_path, "search") as database:
        client = client_of(server, journal := StoredJournal(database), **PRICES)
        assert ask(client, 1) == ask(client, 2) == GOOD
        assert journal.usd == pytest.approx(3 * CALL_USD)
    assert len(server.requests) == 1


def test_text_that_stays_cut_off_says_so():
    with ScriptedServer([Reply("Half a", finish_reason="length")]) as server, pytest.raises(CutOff):
        client_of(server).text("Write.")


def test_text_drops_reasoning_never_returns_half_a_reply_and_asks_again_after_an_outage():
    script = [Reply(status=503)] * 4 + [Reply("Half a", finish_reason="length"), "<think>hm</think>\nA whole reply"]
    with ScriptedServer(script) as server:
        client = client_of(server)
        with pytest.raises(Outage):
            client.text("Write.")
        assert client.text("Write.") == "A whole reply"
    assert "response_format" not in server.requests[0]


def test_calls_overlap_up_to_the_limit_and_equal_ones_are_paid_once():
    with ScriptedServer(lambda request: Reply(request["messages"][0]["content"], delay=0.4)) as server:
        client = client_of(server, concurrency=3)
        assert client.map(client.text, "abcdefgggg") == list("abcdefgggg")
    assert server.most_in_flight == 3
    assert len(server.requests) == 7


def test_concurrent_calls_use_the_dollar_ceiling_without_passing_it():
    journal = new_journal(max_usd=0.03)

    def answered(data):
        try:
            return bool(ask(client, data))
        except ModelFailure as failure:
            assert "ceiling" in str(failure)
            return False

    with ScriptedServer([Reply(GOOD, delay=0.05)]) as server:
        client = client_of(server, journal, max_output_tokens=50, **PRICES)
        count = sum(client.map(answered, range(30)))
        with pytest.raises(OverBudget):
            client.text("x" * 2000)
    assert count == len(server.requests) >= 7
    assert journal.usd == pytest.approx(count * CALL_USD)
    assert journal.usd <= 0.03


def test_a_server_that_reports_no_usage_is_charged_an_estimate():
    journal = new_journal()
    with ScriptedServer([Reply("y" * 30, usage=None)]) as server:
        client_of(server, journal, **PRICES).text("x" * 300)
    assert journal.usd == pytest.approx(CALL_USD)


def test_the_key_goes_in_the_header_and_nowhere_else(tmp_path, monkeypatch, caplog):
    secret = "correct-horse-battery"
    monkeypatch.setenv("MY_CREDS", secret)
    with ScriptedServer([f"echo {secret}", Reply(f"no {secret}", status=400)]) as server:
        with Database.write(tmp_path, "search") as database, pytest.raises(ModelFailure) as failure:
            ask(client_of(server, StoredJournal(database), api_key_env="MY_CREDS"), f"a trace with {secret} \ud800")
        assert server.authorizations[0] == f"Bearer {secret}"
    assert secret not in f"{failure.value} {caplog.text} {server.requests}"
    assert secret.encode() not in (tmp_path / "run.sqlite").read_bytes()


def test_another_providers_key_is_not_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    with ScriptedServer() as server:
        client_of(server).text("Hello")
    assert server.authorizations == ["Bearer none"]


def test_a_wrong_name_stops_and_is_not_stored():
    with ScriptedServer([Reply(status=404), GOOD]) as server:
        client = client_of(server)
        with pytest.raises(InputError, match="base_url"):
            ask(client)
        assert ask(client) == GOOD


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"name": " "}, "name"),
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"base_url": "http://localhost:port"}, "base_url"),
        ({"base_url": None, "api_key_env": "UNSET_KEY"}, "Set UNSET_KEY"),
        ({"api_key_env": "sk-pasted-here"}, "not the key itself"),
        ({"reasoning_effort": 3}, "reasoning_effort"),
        ({"concurrency": 0}, "concurrency"),
        ({"concurrency": 1.5}, "whole number"),
        ({"max_prompt_tokens": 10}, "at least 1500"),
        ({"usd_per_million_input": float("nan")}, "usd_per_million_input"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_call(change, named, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with ScriptedServer() as server, pytest.raises(InputError, match=named):
        ChatClient(replace(Model("m", base_url=server.url), **change), None)
