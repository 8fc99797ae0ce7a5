"""Async functions of the user's, called from code that does not await."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from curricle.core.errors import InputError

_THREAD = "curricle-async"
_starting = threading.Lock()


def awaited(value: Any) -> Any:
    """The value itself, or what awaiting it gives. Works from any thread, and inside a running event loop."""
    if not inspect.isawaitable(value):
        return value
    if threading.current_thread().name == _THREAD:
        raise InputError("An async function that curricle awaits started a search itself. Use asyncio.to_thread.")
    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_outcome(value), loop)
    try:
        result, error = future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not go on spending.
    if error is not None:
        raise error
    return result


class Blocking:
    """A function, async or not, as a plain one with the same signature and attributes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return awaited(self.__wrapped__(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process: async clients are tied to their first loop, and a fork does not inherit its thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop


async def _outcome(value: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await value, None
    except BaseException as error:  # SystemExit and KeyboardInterrupt would end the loop, and not the caller.
        return None, error
