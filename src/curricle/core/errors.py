"""Errors whose message is written for the user: the cause, then the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class CurricleError(Exception):
    """Base of every error curricle raises on purpose. The command line prints it without a traceback."""


class InputError(CurricleError, ValueError):
    """An argument, a setting or a file cannot be used."""


class StoreError(CurricleError):
    """The run folder cannot be read or written."""


class Paused(CurricleError):
    """Outages persisted. Everything paid for is recorded, and the same call carries on."""


class Refused(Paused):
    """A provider refused the key or the account, which waiting does not cure."""


class Outage(CurricleError):
    """Raise this from a rollout or a proposer when the infrastructure failed, not the candidate."""


class OverBudget(CurricleError):
    """The next paid call could pass a ceiling, so it was not made."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    close = get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."
