"""What providers and their clients send is told apart alike as a response, an exception and a traceback."""

import json
import traceback
from importlib import import_module

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import curricle
from curricle.core.errors import Refused
from curricle.core.outages import Fault, classify, classify_response, classify_text, labelled
from curricle.core.retries import retrying

# httpx, or the fork of it that newer releases of openai are built on.
httpx = import_module(openai.DefaultHttpxClient.__base__.__module__.partition(".")[0])
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def error(message, **fields):
    return {"error": {"message": message, **fields}}


ANSWERS = [
    (400, error("Your credit balance is too low to access the Anthropic API."), Fault.ACCOUNT),
    (429, error(QUOTA, code="insufficient_quota"), Fault.ACCOUNT),
    (402, error("Pay up."), Fault.ACCOUNT),
    (429, error("Your team has either used all available credits or reached its spending limit."), Fault.ACCOUNT),
    (429, error("Your prepayment credits are depleted. See https://ai.google.dev."), Fault.ACCOUNT),
    (429, error("The project has exceeded its monthly spending cap."), Fault.ACCOUNT),
    (500, error("insufficient balance (1008)"), Fault.ACCOUNT),
    (400, error("Please make sure your account is in good standing.", code="Arrearage"), Fault.ACCOUNT),
    (429, error("Rate limit exceeded. Add 10 credits to unlock more requests."), Fault.OUTAGE),
    (400, error("The thinking budget exceeded max_tokens."), Fault.OWN),
    (403, error("Country not supported."), Fault.ACCOUNT),
    (401, error("No."), Fault.KEY),
    (400, [error("API key not valid. Please pass a valid API key.", code=400)], Fault.KEY),
    (429, error(f"{QUOTA} See https://ai.google.dev/gemini-api/docs/rate-limits."), Fault.OUTAGE),
    (429, error("Too many tokens, please wait before trying again."), Fault.OUTAGE),
    (529, error("Overloaded"), Fault.OUTAGE),
    (502, "<html>\n<h1>Bad Gateway</h1>\n</html>", Fault.OUTAGE),
    (503, error("No free context window; try later."), Fault.OUTAGE),
    (400, error("Input tokens exceed the configured limit of 272000 tokens."), Fault.TOO_LONG),
    (400, [error("The input token count (9) exceeds the maximum number of tokens allowed (8).")], Fault.TOO_LONG),
    (400, error("prompt is too long: 210000 tokens > 200000 maximum"), Fault.TOO_LONG),
    (429, error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000."), Fault.TOO_LONG),
    (403, error("Your input was flagged for violence."), Fault.OWN),
    (400, error("Invalid schema for function 'search'."), Fault.OWN),
]


def raised(call):
    with pytest.raises(Exception) as caught:
        call()
    return caught.value


def printed(exception):
    return "".join(traceback.format_exception(exception))


def through_openai(status, body):
    transport = httpx.MockTransport(lambda request: httpx.Response(status, json=body))
    client = openai.OpenAI(
        base_url="http://127.0.0.1", api_key="none", max_retries=0, http_client=httpx.Client(transport=transport)
    )
    return raised(lambda: client.chat.completions.create(model="m", messages=[]))


def through_requests(status, body=""):
    response = pytest.importorskip("requests").Response()
    response.status_code, response.reason, response._content = status, "Reason", json.dumps(body).encode()
    return raised(response.raise_for_status)


def through_httpx(status, body=""):
    return raised(httpx.Response(status, json=body, request=httpx.Request("POST", "http://127.0.0.1")).raise_for_status)


@pytest.mark.parametrize(("status", "body", "fault"), ANSWERS, ids=lambda value: str(value)[-30:])
def test_a_providers_answer_means_the_same_however_it_arrives(status, body, fault):
    assert classify_response(status, body) is fault
    for client in (through_openai, through_requests, through_httpx):
        assert classify(client(status, body)) is fault


@pytest.mark.parametrize(("status", "body", "fault"), [answer for answer in ANSWERS if not isinstance(answer[1], list)])
def test_and_in_a_traceback_that_shows_its_body(status, body, fault):
    assert classify_text(printed(through_openai(status, body))) is fault


@pytest.mark.parametrize("client", [through_requests, through_httpx])
@pytest.mark.parametrize(
    ("status", "fault"),
    [(401, Fault.KEY), (402, Fault.ACCOUNT), (429, Fault.OUTAGE), (503, Fault.OUTAGE), (404, Fault.OWN)],
)
def test_a_traceback_with_only_the_status(client, status, fault):
    def wrap(outer):
        raise outer from client(status)

    def group():
        raise ExceptionGroup("in a task group", [client(status), KeyError("x")])

    for exception in (client(status), raised(lambda: wrap(RuntimeError("The agent stopped."))), raised(group)):
        assert classify(exception) is classify_text(f"starting\n{printed(exception)}") is fault


def ending_in(last):
    return f'Traceback (most recent call last):\n  File "agent.py", line 429, in <module>\n    ask()\n{last}\n'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (ending_in("google.genai.errors.ClientError: 429 RESOURCE_EXHAUSTED. {'error': {}}"), Fault.OUTAGE),
        (ending_in("google.genai.errors.ClientError: 400 INVALID_ARGUMENT. {'error': {}}"), Fault.OWN),
        (ending_in("google.genai.errors.ServerError: 503 UNAVAILABLE. {'error': {}}"), Fault.OUTAGE),
        (ending_in("litellm.exceptions.Timeout: litellm.Timeout: Request timed out.\nTry again"), Fault.OUTAGE),
        (ending_in("litellm.exceptions.APIError: litellm.APIError: OpenrouterException - {\n}"), Fault.OUTAGE),
        (ending_in('litellm.exceptions.APIError: OpenrouterException - {\n "code": 402\n}'), Fault.ACCOUNT),
        (ending_in("urllib.error.URLError: <urlopen error [Errno 111] Connection refused>"), Fault.OUTAGE),
        (ending_in("\x1b[1;35mhttpx.ReadTimeout\x1b[0m: timed out").replace("\n", "\r\n"), Fault.OUTAGE),
        (ending_in("botocore.exceptions.ClientError: An error occurred (ThrottlingException)"), Fault.OUTAGE),
        ("RateLimitError: 429 Slow down\n    at make (error.js:5:1) {\n  status: 429\n}\n\nNode.js v22", Fault.OUTAGE),
        ("curl: (22) The requested URL returned error: 503", Fault.OUTAGE),
        ("Invalid API key", Fault.KEY),
        (ending_in("AssertionError: expected status code 503"), Fault.OWN),
        (ending_in("ValueError: The customer's credit balance is too low."), Fault.OWN),
        (ending_in("ValueError: 429 is not a prime"), Fault.OWN),
        (ending_in("TimeoutError"), Fault.OWN),
        (ending_in("openai.RateLimitError: slow") + "retried\n" + ending_in("KeyError: 'answer'"), Fault.OWN),
        ("The refund failed: insufficient balance", Fault.OWN),
        ("HTTP 429, retrying\nThe answer has no total.", Fault.OWN),
    ],
    ids=lambda value: value[-40:],
)
def test_a_programs_output_is_judged_by_the_error_that_ended_it(text, fault):
    assert classify_text(text) is fault


def test_an_error_inside_a_200_goes_by_its_own_code():
    assert classify_response(200, {"error": {"code": 429}}) is Fault.OUTAGE
    assert classify_response(200, json.dumps({"error": {"code": 402}})) is Fault.ACCOUNT


def test_an_outage_after_a_prompt_was_shortened_is_an_outage():
    outage = through_openai(503, {})
    outage.__cause__ = through_openai(400, error("prompt is too long"))
    assert classify(outage) is classify_text(printed(outage)) is Fault.OUTAGE


@given(st.text(), st.sampled_from([Fault.KEY, Fault.ACCOUNT]), st.sampled_from([0, 30_000]))
def test_a_label_is_read_back_whatever_follows_it(text, fault, padding):
    assert classify_text(labelled(fault, text + "x" * padding)) is fault


def test_retries_wait_as_long_as_asked_and_stop_at_a_refusal(monkeypatch):
    monkeypatch.setattr("time.sleep", (waits := []).append)
    slow_down = curricle.Outage()
    slow_down.retry_after = 7
    errors = iter([ConnectionError(), slow_down, ConnectionError(), through_openai(401, {})])

    def call():
        raise next(errors)

    with pytest.raises(Refused, match="refused the key"):
        retrying(call, "The judge", retries=9, wait=1)
    assert waits == [1, 7, 4]
