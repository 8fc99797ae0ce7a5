"""When a request may start, and how long its reply is awaited."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from curricle.llm.errors import ModelUnavailable

_SLOW_FACTOR = 4
_SILENCES_BEFORE_REST = 2
_REST_IN_TIMEOUTS = 5
_LONGEST_WAIT = 120


class Pace:
    """Suits a server that is slow, answers one request at a time, or is down. Threads may share it.

    Requests go one at a time at first and after any fault, until one is answered. Each gets its timeout once for
    itself and once for every request ahead of it, since they may be waiting in the server's queue.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._is_slow = False
        self._is_answering = False
        self._in_flight = 0
        self._silences = 0
        self._rest_until = 0.0
        self._not_before = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[float]:
        """Waits until a request may start, and gives its timeout. Raises ModelUnavailable instead of a long wait."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_answering or not self._in_flight)
            if time.monotonic() < self._rest_until:
                raise ModelUnavailable("the endpoint keeps timing out, so it is being left alone; raise its timeout")
            if (wait := self._not_before - time.monotonic()) > _LONGEST_WAIT:
                raise ModelUnavailable(f"the endpoint asked to be left alone for another {wait:.0f} s")
            self._in_flight += 1
            seconds = self._timeout * self._in_flight * (_SLOW_FACTOR if self._is_slow else 1)
            is_last_resort = self._is_slow and not self._is_answering
        is_answered = False
        try:
            time.sleep(max(wait, 0))
            yield seconds
            is_answered, self._silences = True, 0
        except TimeoutError:
            self._is_slow = True
            self._silences += is_last_resort
            if self._silences >= _SILENCES_BEFORE_REST:
                self._rest_until = time.monotonic() + _REST_IN_TIMEOUTS * self._timeout
            raise ModelUnavailable(f"the endpoint timed out after {seconds:g} s") from None
        finally:
            with self._changed:
                self._is_answering = is_answered
                self._in_flight -= 1
                self._changed.notify_all()

    def hold(self, seconds: float) -> None:
        """Retry-After binds every request, and not only the one that it answered."""
        self._not_before = time.monotonic() + seconds
