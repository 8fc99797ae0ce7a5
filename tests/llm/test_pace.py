"""Servers that are slow, serve one request at a time, or never answer."""

import json
import threading
import time
from itertools import count
from unittest.mock import Mock

import pytest
from model_calls import GOOD, ask, client_of
from openai import APITimeoutError
from scripted_server import Reply, ScriptedServer

from curricle.llm.chat import ModelUnavailable


@pytest.fixture
def server_that(monkeypatch):
    """Gives a way to ask a server that answers if `answers()`, and the timeouts of its requests. None is waited out."""

    def start(answers, **settings):
        def post(self, path, *, options, **_):
            timeouts.append(options["timeout"])
            if not answers():
                raise APITimeoutError(Mock(headers={}))
            return json.dumps({"choices": [{"message": {"content": "Hello"}}]})

        monkeypatch.setattr("openai.OpenAI.post", post)
        with ScriptedServer() as server:
            client = client_of(server, **settings)
        timeouts, prompts = [], count()
        return lambda: client.text(f"Prompt {next(prompts)}"), timeouts

    return start


def test_a_request_is_given_time_for_those_ahead_of_it(server_that):
    arrived, may_answer = threading.Semaphore(0), threading.Event()

    def answers():
        arrived.release()
        return len(timeouts) == 1 or may_answer.wait(30)

    call, timeouts = server_that(answers, timeout=10)
    call()
    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        arrived.acquire()
        thread.start()
    arrived.acquire()
    may_answer.set()
    for thread in threads:
        thread.join()
    call()
    assert timeouts == [10, 10, 20, 30, 10]


def test_after_a_timeout_replies_are_awaited_longer(server_that):
    call, timeouts = server_that(lambda: len(timeouts) > 1, timeout=10)
    assert call() == call() == "Hello"
    assert timeouts == [10, 40, 40]


def test_a_silent_server_is_left_alone_but_a_slow_one_is_not(server_that):
    outcomes = iter([False, False, True, True] * 3 + [False] * 3)
    call, timeouts = server_that(lambda: next(outcomes), timeout=10)
    assert [call() for _ in range(6)] == ["Hello"] * 6
    for _ in range(2):
        with pytest.raises(ModelUnavailable, match="left alone"):
            call()
    assert len(timeouts) == 15


def test_a_silent_server_is_tried_again_after_its_rest(server_that):
    call, timeouts = server_that(lambda: len(timeouts) > 3, timeout=0.2)
    with pytest.raises(ModelUnavailable, match="left alone"):
        call()
    time.sleep(1.1)
    assert call() == "Hello"


def test_the_first_request_goes_alone():
    def script(request):
        if len(server.requests) == 1:
            time.sleep(0.2)
            alone.append(len(server.requests) == 1)
        return GOOD

    alone = []
    with ScriptedServer(script) as server:
        client = client_of(server)
        client.map(lambda data: ask(client, data), range(4))
    assert alone == [True]


def test_a_queue_that_outlasts_the_timeout_loses_no_call():
    slot = threading.Lock()

    def script(request):
        with slot:
            time.sleep(0.1)
        return GOOD

    with ScriptedServer(script) as server:
        client = client_of(server, timeout=1, concurrency=20)
        assert client.map(lambda data: ask(client, data), range(21)) == [GOOD] * 21


def test_a_server_slower_than_the_timeout_is_waited_for():
    with ScriptedServer([Reply(GOOD, delay=1.1)]) as server:
        client = client_of(server, timeout=1)
        assert client.map(lambda data: ask(client, data), range(4)) == [GOOD] * 4
    assert len(server.requests) == 5
