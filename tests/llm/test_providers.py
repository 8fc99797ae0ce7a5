"""The client against the ways in which real providers and local servers answer."""

import json
from dataclasses import replace

import pytest
from model_calls import CALL_USD, GOOD, PRICES, Pick, ask, client_of, new_journal
from scripted_server import Reply, ScriptedServer, shown

from curricle.core.errors import InputError, OverBudget, Paused
from curricle.llm.chat import ChatClient, CutOff, ModelFailure, PromptTooLong
from curricle.llm.embedders import load_embedder


def error(status, body):
    return Reply(status=status, body=json.dumps(body))


REFUSALS = {
    "empty balance": (Reply("Your credit balance is too low to access the API.", status=400), "account"),
    "key in a list": (error(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "SCRIPTED_API_KEY"),
    "quota": (error(429, {"error": {"message": "Check your plan.", "code": "insufficient_quota"}}), "account"),
    "wrong key": (Reply(status=401), "SCRIPTED_API_KEY"),
    "payment": (Reply(status=402), "account"),
    "forbidden": (Reply(status=403), "account"),
    "inside a 200": (error(200, {"error": {"code": 402, "message": "Add more."}}), "account"),
}


@pytest.mark.parametrize("call", [ask, lambda client: json.loads(client.text("Write."))], ids=["judgment", "text"])
@pytest.mark.parametrize(("refusal", "named"), REFUSALS.values(), ids=REFUSALS)
def test_an_account_or_key_problem_pauses_at_once_and_is_forgotten_once_mended(refusal, named, call):
    with ScriptedServer([refusal, GOOD]) as server:
        client = client_of(server)
        with pytest.raises(Paused, match=named):
            call(client)
        assert len(server.requests) == 1
        assert call(client) == GOOD


def test_reasoning_that_only_the_total_counts_is_charged_and_set_aside_next_time():
    journal = new_journal(max_usd=0.5)
    with ScriptedServer([Reply("Done.", usage=(100, 10, 3000))]) as server:
        client = client_of(server, journal, max_output_tokens=100, **PRICES)
        client.text("One.")
        with pytest.raises(OverBudget):
            client.text("Two.")
    assert journal.usd == pytest.approx(CALL_USD + 0.3)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(None, finish_reason="length", usage=(100, 4000)),
        Reply("<think>Let me see", finish_reason="length"),
        Reply("The first few words", finish_reason="length", usage=(100, 4, 3996)),
    ],
)
def test_reasoning_that_uses_up_the_limit_is_paid_for_once_and_not_replayed_under_a_new_limit(reply):
    journal = new_journal()
    with ScriptedServer([reply, "Whole."]) as server:
        with pytest.raises(CutOff, match="reasoning_effort"):
            client_of(server, journal).text("Write.")
        assert client_of(server, journal, reasoning_effort="low").text("Write.") == "Whole."
    assert [request.get("reasoning_effort", "unset") for request in server.requests] == ["unset", "low"]


def test_a_reasoning_effort_that_the_model_does_not_take_is_named():
    with ScriptedServer([Reply("Unsupported parameter: 'reasoning_effort'.", status=400)]) as server:
        client = client_of(server, reasoning_effort="low")
        with pytest.raises(InputError, match="Change it or remove it"):
            ask(client)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "paid"),
    [
        (error(200, {"error": {"code": 429}}), 1),
        *[(Reply("Half a", finish_reason=why), 2) for why in ("error", "insufficient_system_resource", "abort", None)],
    ],
)
def test_an_error_inside_a_200_is_retried_and_charged_if_it_was_billed(fault, paid):
    journal = new_journal()
    with ScriptedServer([fault, "Whole."]) as server:
        assert client_of(server, journal, **PRICES).text("Write.") == "Whole."
    assert server.requests[0] == server.requests[1]
    assert journal.usd == pytest.approx(paid * CALL_USD)


@pytest.mark.parametrize(
    ("reason", "used"),
    [("end_turn", "First"), ("STOP", "First"), ("eos", "First"), ("model_length", "Again"), ("RECITATION", "Again")],
)
def test_a_reply_is_used_only_if_its_finish_reason_says_that_it_is_whole(reason, used):
    with ScriptedServer([Reply("First", finish_reason=reason), "Again"]) as server:
        assert client_of(server).text("Write.") == used


def test_billed_errors_stop_at_the_ceiling():
    journal = new_journal(max_usd=0.005)
    with ScriptedServer([Reply("Half a", finish_reason="error")]) as server, pytest.raises(OverBudget):
        client_of(server, journal, max_output_tokens=10, **PRICES).text("Write.")
    assert journal.recorded_usd == pytest.approx(len(server.requests) * CALL_USD)
    assert 0 < journal.recorded_usd <= 0.005


def test_the_replies_of_a_batch_that_failed_are_charged_and_kept():
    def script(request):
        if shown(request) == 3 and not is_mended:
            return Reply(status=402)
        answered.append(shown(request))
        return Reply(GOOD, delay=0.1)

    journal, answered, is_mended = new_journal(), [], False
    with ScriptedServer(script) as server:
        client = client_of(server, journal, **PRICES)
        with pytest.raises(Paused):
            client.map(lambda data: ask(client, data), range(8))
        assert len(answered) >= 3
        assert journal.usd == pytest.approx(len(answered) * CALL_USD)
        is_mended = True
        client.map(lambda data: ask(client, data), range(8))
    assert sorted(answered) == list(range(8))


TOO_LONG = {
    "limit": Reply("Input tokens exceed the configured limit of 2000 tokens.", status=400),
    "in a list": error(400, [{"error": {"message": "The input exceeds the maximum number of tokens allowed."}}]),
    "cut silently": Reply({"pick": "a", "confidence": 0}, usage=(1026, 10)),
    "no room to reply": Reply('{"pick": "a", "con', finish_reason="length", usage=(8185, 7)),
}


@pytest.mark.parametrize("overflow", TOO_LONG.values(), ids=TOO_LONG)
def test_judgments_shrink_to_the_servers_context_and_text_says_that_it_is_too_long(overflow, caplog):
    with ScriptedServer(lambda r: overflow if len(r["messages"][-1]["content"]) > 6000 else GOOD) as server:
        client = client_of(server)
        assert ask(client, lambda room: "ab " * (room - 1)) == GOOD
        first = len(server.requests)
        assert ask(client, lambda room: "cd " * (room - 1)) == GOOD
        assert (first, len(server.requests)) == (3, 4)
        with pytest.raises(PromptTooLong, match="max_prompt_tokens"):
            client.text("ab " * 7000)
    assert caplog.text.count("context length") == 1


def test_shrinking_ends():
    with ScriptedServer([TOO_LONG["limit"]]) as server, pytest.raises(PromptTooLong):
        ask(client_of(server), lambda room: "ab " * (room - 1))
    assert len(server.requests) == 4


def test_a_query_in_the_base_url_stays_after_the_path():
    with ScriptedServer() as server:
        model = replace(server.model(), base_url=f"{server.url}?api-version=2024-10-21")
        ChatClient(model, new_journal()).text("Hello")
        load_embedder(model).embed(["Hello"])
    assert server.paths == [f"/v1/{path}?api-version=2024-10-21" for path in ("chat/completions", "embeddings")]


@pytest.mark.parametrize(("said", "crashes"), [("response_format: input should be 'json_object'", 1), ("Oops", 3)])
def test_a_server_that_crashes_on_json_schema_gets_the_schema_under_json_object(said, crashes):
    with ScriptedServer(lambda r: Reply(said, status=500) if "json_schema" in r["response_format"] else GOOD) as server:
        client = client_of(server)
        assert ask(client, 1) == ask(client, 2) == GOOD
    assert len(server.requests) == crashes + 2
    assert server.requests[-1]["response_format"]["schema"]["required"] == ["pick", "confidence"]


def test_an_outage_does_not_cost_the_format():
    with ScriptedServer([Reply(status=500)]) as server:
        client = client_of(server)
        with pytest.raises(ModelFailure):
            ask(client)
        server.script = [GOOD]
        ask(client)
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


def test_the_model_is_shown_an_example_and_no_schema():
    with ScriptedServer([GOOD]) as server:
        ask(client_of(server))
    prompt = server.requests[0]["messages"][0]["content"]
    assert prompt.endswith(Pick.example)
    assert "properties" not in prompt
