"""From what a runner answered, or raised, to rollouts that can be recorded."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from curricle.core.errors import CurricleError, InputError
from curricle.core.items import as_tags, as_text, plain_value
from curricle.core.outages import Fault, classify, labelled
from curricle.core.records import Rollout
from curricle.execution.budget import Terms


@dataclass(frozen=True)
class Unfinished(Rollout):
    """A crash or a timeout. It counts as a failure only while other rollouts still work."""

    error: Exception | None = None
    """Raised in our own process. It is raised again if it turns out not to be the candidate's doing."""
    certain: bool = False
    """It is known to be the candidate's doing."""
    crashed: ClassVar[bool] = True


class Crashed(Unfinished):
    """Unlike a timeout, it may show that the rollout cannot run at all."""


def lost_to(error: Exception, count: int, settings: Terms, *, strict: bool = True) -> list[Rollout]:
    """The rollouts of a batch that raised. A crash among several items has no score: any one may have caused it."""
    said = f"{type(error).__name__}: {error}"
    if isinstance(error, AttributeError) and isinstance(error.obj, BaseException):
        said = f"{type(error.obj).__name__}: {error.obj}"  # An error that was returned as if it were an answer.
    fault = classify(error, settings.is_outage)
    if fault.has_no_score:
        return [Rollout(None, labelled(fault, said))] * count
    if isinstance(error, CurricleError):
        raise error
    certain = fault is Fault.TOO_LONG or (settings.is_outage is not None and settings.is_outage(error) is not None)
    score = settings.score_range[0] if count == 1 else None
    return [
        Crashed(score, f"The rollout crashed with {said}", error=error if strict else None, certain=certain)
    ] * count


def checked(rollout: Rollout, item: str, settings: Terms, *, needs_price: bool, usual_price: float) -> Rollout:
    """With its score in [0, 1], its feedback as text, its output and trace as JSON, and a price."""
    if isinstance(rollout, Unfinished) and rollout.usd is None:
        rollout = replace(rollout, usd=usual_price)
    output, trace = plain_value(rollout.output), plain_value(rollout.trace)
    tags = as_tags(rollout.tags, f"The rollout of {item!r}")
    rollout = replace(rollout, feedback=as_text(rollout.feedback), output=output, trace=trace, tags=tags)
    if rollout.score is None:
        return replace(rollout, usd=_number(rollout.usd or 0.0, "price", item))
    low, high = settings.score_range
    score, slack = _number(rollout.score, "score", item), 1e-6 * (high - low)
    if not low - slack <= score <= high + slack:
        raise InputError(
            f"The score on {item!r} is {score:g}, outside [{low:g}, {high:g}]. "
            "Declare the lowest and highest possible scores in the setting score_range."
        )
    usd = settings.usd_per_rollout if rollout.usd is None else _number(rollout.usd, "price", item)
    if usd is None and needs_price:
        raise InputError(
            "A dollar ceiling needs the price of a rollout. "
            "Report usd with each rollout, or give the setting usd_per_rollout (0 if they are free)."
        )
    return replace(rollout, score=min(max((score - low) / (high - low), 0.0), 1.0), usd=usd or 0.0)


def _number(value: Any, name: str, item: str) -> float:
    try:
        number = None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = None
    if number is None or not math.isfinite(number) or (name == "price" and number < 0):
        shown = "NaN" if number is not None and math.isnan(number) else f"{value!r:.80}"
        advice = "Give a number, or None for an outage." if name == "score" else "Give dollars, 0 or more."
        raise InputError(f"The {name} on {item!r} is {shown}. {advice}")
    return number
