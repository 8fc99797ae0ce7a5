"""From a Gaussian latent value to a score: 0 below -width, 1 above +width, and a straight line between.

Pass/fail scores make the width vanish, which is a probit model. Scores that never reach 0 or 1 make it a linear one.
All functions take scores that `Bounds` has put on this scale.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load on first use, and the default search uses none.
from numpy.typing import NDArray

from curricle.evaluation.validation.sampling import Floats

_STEP = 0.01  # Narrower than this, the line counts as a step.
_GRADED_VARIANCE = 1e-3  # A graded score pins its latent value down to this.
_SAME = 1e-9  # Scores closer than this differ by rounding alone.
VAGUE = 1e-4  # The precision of a site that says nothing.
_MARGIN = 0.5  # Of the range of the scores seen: the room left beyond an end at which they do not pile up.


@dataclass(frozen=True)
class Bounds:
    """The scores that count as 0 and 1. They are read off the data, so rescaling all scores changes nothing."""

    low: float = 0.0
    span: float = 1.0

    @classmethod
    def of(cls, extremes: Floats) -> Bounds:
        """From the two lowest and two highest scores, in order. One that came twice is taken for a floor or ceiling."""
        low, high = float(extremes[0]), float(extremes[-1])
        if high - low < _SAME:
            return cls()
        below, above = _MARGIN * (high - low) * (np.diff(extremes)[[0, -1]] > _SAME)
        return cls(float(low - below), float(high - low + below + above))

    def to_unit(self, scores: Floats) -> Floats:
        """Rounded, so that the ends come out exact."""
        return np.round((scores - self.low) / self.span, 12)


def is_graded(scores: Floats) -> NDArray[np.bool_]:
    return (scores > 0) & (scores < 1)


def _density(x: Floats) -> Floats:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _hazard(x: Floats) -> Floats:
    """The normal density over its distribution function, without underflow in the tails."""
    ratio: Floats = math.sqrt(2 / math.pi) / scipy.special.erfcx(np.minimum(x, 25) / -math.sqrt(2))
    return ratio


def fit_width(scores: Floats) -> float:
    """The width at which a latent value of variance 1 best explains the pooled scores."""
    graded = scores[is_graded(scores)] - 0.5
    if not len(graded):
        return 0.0
    # A fraction of a score at each end keeps the width finite when all scores are equal.
    ends = np.array([np.sum(scores == 0), np.sum(scores == 1)]) + 0.1
    count, total, squares, side = len(graded), graded.sum(), graded @ graded, np.array([-1.0, 1.0])
    slope, centre = 1.0, 0.0
    for _ in range(30):  # Newton's method; the censored likelihood is concave in these two.
        reach = side * centre - slope / 2
        hazard = _hazard(reach)
        pull, bend = ends * hazard, ends * hazard * (hazard + reach)
        gradient = [
            count / slope - slope * squares + centre * total - pull.sum() / 2,
            slope * total - count * centre + pull @ side,
        ]
        cross = -total - bend @ side / 2
        curvature = [[count / slope**2 + squares + bend.sum() / 4, cross], [cross, count + bend.sum()]]
        step = np.linalg.solve(curvature, gradient)
        slope, centre = max(slope + step[0], slope / 4), centre + step[1]
        if abs(step[0]) < 1e-3 * slope:
            break
    return float(slope / 2)


def sites(scores: Floats, mean: Floats, variance: Floats, width: float) -> tuple[Floats, Floats]:
    """The Gaussian sites that stand in for scores, as precision and precision times value.

    `mean` and `variance` describe each latent value given every other score.
    """
    side, sd = np.where(scores > 0.5, 1.0, -1.0), np.sqrt(variance)
    reach = (side * mean - width) / sd
    hazard = _hazard(reach)
    shrink = np.clip(hazard * (hazard + reach), 0, 0.99)
    precision = np.maximum(shrink / (variance * (1 - shrink)), VAGUE)
    shift = mean * precision + side * hazard * sd * (precision + 1 / variance)
    graded = is_graded(scores)
    return (
        np.where(graded, 1 / _GRADED_VARIANCE, precision),
        np.where(graded, (2 * scores - 1) * width / _GRADED_VARIANCE, shift),
    )


def log_likelihood(scores: Floats, mean: Floats, variance: Floats, width: float) -> Floats:
    """Of each score, up to a constant. The scores run along the last axis."""
    side = np.where(scores > 0.5, 1.0, -1.0)
    spread = variance + _GRADED_VARIANCE
    inside = -0.5 * (((2 * scores - 1) * width - mean) ** 2 / spread + np.log(spread))
    return np.where(is_graded(scores), inside, scipy.special.log_ndtr((side * mean - width) / np.sqrt(variance)))


def moments(mean: Floats, variance: Floats, width: float) -> tuple[Floats, Floats, Floats]:
    """The score's mean, its variance, and its average slope in the latent value."""
    sd = np.sqrt(variance)
    if width < _STEP:
        chance = scipy.special.ndtr(mean / sd)
        return chance, chance * (1 - chance), _density(mean / sd) / sd
    low, high = (-width - mean) / sd, (width - mean) / sd
    above, at_low, at_high = scipy.special.ndtr(-high), _density(low), _density(high)
    inside, unit = scipy.special.ndtr(-low) - above, sd / (2 * width)
    first = at_low - at_high - low * inside
    second = (1 + low * low) * inside - low * at_low + (2 * low - high) * at_high
    expected = np.clip(above + unit * first, 0, 1)
    return expected, np.maximum(above + unit**2 * second - expected**2, 0), inside / (2 * width)
