"""Waiting out the outages that pass."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from curricle.core.errors import InputError, Outage, Paused
from curricle.core.outages import Fault, Override, classify, refusal
from curricle.core.secrets import redact

T = TypeVar("T")
_LONGEST_WAIT = 60.0
LONGEST_RETRY_AFTER = 120.0


def retried(call: Callable[[], T], who: str, *, retries: int, wait: float) -> T:
    """Calls again after an Outage, waiting twice as long each time. Raises the last when the retries run out."""
    doubling, log = wait_exponential(wait, max(_LONGEST_WAIT, wait)), logging.getLogger("curricle")
    return Retrying(
        retry=retry_if_exception_type(Outage),
        stop=lambda state: state.attempt_number > retries or _asked_wait(state) > LONGEST_RETRY_AFTER,
        wait=lambda state: max(doubling(state), _asked_wait(state)),
        before_sleep=lambda state: log.warning("%s: %s. Retrying.", who, _outage(state)),
        reraise=True,
    )(call)


def retrying(call: Callable[[], T], who: str, *, retries: int, wait: float, override: Override = None) -> T:
    """`retried` for a user's code, whose errors have to be told apart. `who` starts a sentence, as in "The optimizer".

    Raises Refused at once for a key or account problem, and Paused when the retries run out.
    """

    def attempt() -> T:
        try:
            return call()
        except (InputError, Paused):
            raise
        except Exception as error:
            fault, said = classify(error, override), redact(str(error) or type(error).__name__)[:500]
            if fault.is_refusal:
                raise refusal(fault, f"{who} got: {said}") from error
            if fault is Fault.OUTAGE:
                raise Outage(said) from error
            raise

    try:
        return retried(attempt, f"{who} met an outage", retries=retries, wait=wait)
    except Outage as outage:
        raise Paused(
            f"{who} keeps ending in outages ({outage}). Fix the cause, then run the same command to carry on."
        ) from outage.__cause__


def _outage(state: RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _asked_wait(state: RetryCallState) -> float:
    """DSPy's errors carry the provider's Retry-After."""
    return getattr(_outage(state).__cause__, "retry_after", None) or 0.0
