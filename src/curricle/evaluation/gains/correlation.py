"""How alike two scores on one item are, by the number of patches between their candidates."""

from __future__ import annotations

import numpy as np

from curricle.evaluation.validation.sampling import Floats

_LASTING = 0.5  # Of the variance that is not noise, the share that is the item's own difficulty and outlasts any patch.
_LEAST_NOISE = 0.01  # Keeps the kernel invertible when repeats agree exactly.
_NOISES = np.array([0.0, 0.02, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 0.95])
_CHURNS = np.array([0.01, 0.025, 0.05, 0.1, 0.18, 0.3, 0.5, 0.8])
_USUAL_CHURN = 0.12  # A rewrite that flips about three scores in a hundred.
_CHURN_SPREAD = 1.3  # Of its logarithm. A weak writer's rewrite can flip ten times as many scores as a targeted edit.
# Exact repeats are common, so no noise weighs about as much as all other levels together, and scores that are
# nearly all noise are rare. Churn is log-normal.
_NOISE_LOG_PRIOR = 1.5 * (_NOISES == 0) - 1.0 * (_NOISES > 0.6)
_LOG_PRIOR = _NOISE_LOG_PRIOR[:, None] - 0.5 * (np.log(_CHURNS / _USUAL_CHURN) / _CHURN_SPREAD) ** 2
_FURTHEST = 32  # Candidates further apart count as this far.
_REFIT_GROWTH = 1.05  # Fit again once the pairs have grown by this factor.


def _kernel(noise: Floats | float, churn: Floats | float) -> Floats:
    kernel: Floats = (1 - noise) * (_LASTING + (1 - _LASTING) * (1 - churn) ** np.arange(_FURTHEST + 1))
    return kernel


_FLIP_CHANCES = np.maximum(1 - _kernel(_NOISES[:, None, None], _CHURNS[None, :, None]), 0.004) / 2


class Correlation:
    """`noise` is the share of variance that a repeat draws afresh, and `churn` the share that a patch does."""

    def __init__(self) -> None:
        self._changes, self._pairs = np.zeros(_FURTHEST + 1), np.zeros(_FURTHEST + 1)
        self._count = self._next_fit = 0.0
        self.refit(1.0)

    def add(self, distance: int, before: float, after: float, mean: float, variance: float) -> None:
        """A score far from the mean has further to move, so weighting by that undoes picking items that failed."""
        distance = min(distance, _FURTHEST)
        self._changes[distance] += (after - before) ** 2 / 4
        self._pairs[distance] += (1 + (before - mean) ** 2 / (variance or 1)) / 2
        self._count += 1

    def refit(self, variance: float) -> None:
        """Posterior means over a grid, with changes taken for binomial flips."""
        if self._count < self._next_fit:
            return
        self._next_fit = self._count * _REFIT_GROWTH + 1
        flips = self._changes / (variance or 1)
        steady = np.maximum(self._pairs - flips, 0)
        log_weights = _LOG_PRIOR + np.log(_FLIP_CHANCES) @ flips + np.log1p(-_FLIP_CHANCES) @ steady
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        self.noise = max(float(weights.sum(axis=1) @ _NOISES), _LEAST_NOISE)
        self._kernel: list[float] = _kernel(self.noise, float(weights.sum(axis=0) @ _CHURNS)).tolist()

    def at(self, distance: int) -> float:
        return self._kernel[min(distance, _FURTHEST)]

    @property
    def churn(self) -> float:
        return self._kernel[0] - self._kernel[1]

    @property
    def reach(self) -> float:
        """How many scores a patch changes, as a multiple of the usual number."""
        return self.churn / ((1 - _LASTING) * _USUAL_CHURN)

    @property
    def signal_share(self) -> float:
        """Of the change in a score between siblings, the part that is due to their patches."""
        patches = self._kernel[0] - self._kernel[2]
        return patches / (patches + self.noise)
