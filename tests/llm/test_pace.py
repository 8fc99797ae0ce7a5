"""Servers that are slow, serve one request at a time, or never answer."""

import threading
import time
from contextlib import ExitStack

import pytest
from model_calls import GOOD, ask, client_of
from scripted_server import Reply, ScriptedServer

from curricle.llm.chat import ModelUnavailable
from curricle.llm.pace import Pace


def answered(pace):
    with pace.turn() as seconds:
        return seconds


def time_out(pace):
    with pytest.raises(ModelUnavailable, match="timed out"), pace.turn():
        raise TimeoutError


def test_a_request_is_given_time_for_those_ahead_of_it():
    pace = Pace(10)
    answered(pace)
    with ExitStack() as in_flight:
        assert [in_flight.enter_context(pace.turn()) for _ in range(3)] == [10, 20, 30]
    assert answered(pace) == 10


def test_after_a_timeout_replies_are_awaited_longer():
    pace = Pace(10)
    time_out(pace)
    assert answered(pace) == answered(pace) == 40


def test_a_silent_server_is_left_alone_but_a_slow_one_is_not():
    pace = Pace(10)
    for _ in range(3):
        time_out(pace)
        time_out(pace)
        answered(pace)
        answered(pace)
    for _ in range(3):
        time_out(pace)
    with pytest.raises(ModelUnavailable, match="left alone"):
        answered(pace)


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
