"""Awaiting from code that does not await."""

import asyncio
import inspect
from contextvars import ContextVar

import pytest

from curricle import CurricleError
from curricle.core.awaiting import Blocking, awaited


def test_every_call_shares_one_loop_and_sees_the_callers_context_even_inside_a_running_loop():
    who = ContextVar("who")

    async def look():
        return asyncio.get_running_loop(), who.get()

    async def notebook():
        who.set("cell")
        return awaited(look())

    who.set("script")
    loop, seen = awaited(look())
    assert seen == "script" and asyncio.run(notebook()) == (loop, "cell")


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_an_error_reaches_the_caller_and_the_loop_lives_on(error):
    async def fail():
        raise error

    with pytest.raises(error):
        awaited(fail())
    assert awaited(asyncio.sleep(0, 7)) == awaited(7) == 7


def test_waiting_on_the_loops_own_thread_is_refused_rather_than_hanging():
    async def nested():
        awaited(asyncio.get_running_loop().create_future())

    with pytest.raises(CurricleError, match="to_thread"):
        awaited(nested())


def test_a_blocking_function_keeps_its_signature_and_attributes():
    async def model(prompt, *, warmth=0):
        return prompt

    model.total_cost = 0.5
    plain = Blocking(model)
    assert plain("hi") == "hi" and plain.total_cost == 0.5 and inspect.signature(plain) == inspect.signature(model)
