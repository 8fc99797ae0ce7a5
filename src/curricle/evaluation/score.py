"""The record for a mean with its interval."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """A mean score, or a mean difference of scores, with its 95% interval."""

    mean: float
    low: float
    high: float


UNKNOWN = Score(0.5, 0.0, 1.0)
