"""Each candidate's overall level: its parent's, pulled a little toward the pool's, plus a jump.

Most edits change little and a few break or repair everything, so jumps come from a mixture whose weights are learned.
"""

from __future__ import annotations

import numpy as np
import scipy  # Its parts load on first use, and the default search uses none.

from curricle.evaluation.validation import innovations
from curricle.evaluation.validation.sampling import Floats, Indices

# Unknowns that all candidates share. Their levels follow.
_POOL, _TREND, _DRIFT = range(3)
_SHARED = 3
_SHARED_MEAN = np.array([0.0, 0.05, 0.0])
_SHARED_SD = np.array([1.0, 0.15, 0.03])

_INHERITED = 0.9
# Levels are latent values: near even odds, 0.1 is about four points of score.
_JUMP_MEAN = np.array([0.0, 0.0, 0.0, 0.0, -2.0, 2.0])
_JUMP_SD = np.array([0.03, 0.1, 0.3, 0.8, 1.5, 1.5])
_CHILD, _ORPHAN, _GIVEN = range(3)
_JUMP_WEIGHTS = np.array([[0.39, 0.38, 0.15, 0.05, 0.02, 0.01], [0.15, 0.3, 0.34, 0.18, 0.02, 0.01]])
_WEIGHTS_STRENGTH = 5.0  # The prior on the weights counts for this many candidates.
_WIDE_SD = 3.0
# By innovation and part of the mixture. A candidate that is unlike its parent task by task may be far from it overall.
_SHARE_OF_INNOVATION = 0.5
_JUMP_VARIANCE = _JUMP_SD**2 + _SHARE_OF_INNOVATION * innovations.VARIANCES[:, None]
OFFSETS = 0.02 * np.sinh(np.linspace(-6.5, 6.5, 27))  # A grid to integrate over a level: fine nearby, and far-reaching.
_DAMPING = 0.7


def scatter(where: Indices, blocks: Floats, size: int) -> Floats:
    """Add up square `blocks` in one matrix, each at the rows and columns that `where` gives it."""
    cells = where[:, :, None] * size + where[:, None, :]
    return np.bincount(cells.ravel(), blocks.ravel(), size * size).reshape(size, size).astype(float, copy=False)


def gather(where: Indices, matrix: Floats) -> Floats:
    """The square blocks of `matrix` that each row of `where` picks out."""
    return matrix.take(where[:, :, None] * len(matrix) + where[:, None, :])


class Levels:
    def __init__(self) -> None:
        self.mean: Floats = np.zeros(0)
        self.covariance: Floats = np.zeros((0, 0))
        # A jump is a weighted sum of five unknowns: the level, the parent's level and the shared ones.
        self._terms = np.zeros((0, 5), dtype=np.intp)
        self._factors = np.zeros((0, 5))
        self._kind = np.zeros(0, dtype=np.intp)
        # The Gaussian that stands in for each jump's mixture.
        self._precision, self._shift = np.zeros(0), np.zeros(0)
        self._weights = _JUMP_WEIGHTS.copy()
        self._joint_mean, self._joint_covariance = _SHARED_MEAN, np.diag(_SHARED_SD**2)

    def add(self, parent: int | None) -> None:
        number = len(self._kind)
        kind, inherited = (_ORPHAN, 0.0) if parent is None else (_CHILD, _INHERITED)
        age = np.log1p(number / 3)
        terms = [_SHARED + number, _SHARED + (parent or 0), _POOL, _TREND, _DRIFT]
        factors = [1, -inherited, inherited - 1, (inherited - 1) * age, -float(parent is not None)]
        mean = self._weights[kind] @ _JUMP_MEAN
        variance = self._weights[kind] @ (_JUMP_SD**2 + _JUMP_MEAN**2) - mean**2
        self._terms, self._factors = np.vstack([self._terms, terms]), np.vstack([self._factors, factors])
        self._kind = np.append(self._kind, kind)
        self._precision = np.append(self._precision, 1 / variance)
        self._shift = np.append(self._shift, mean / variance)

    def set_jump_prior(self, mean: float, variance: float) -> None:
        """Put the newest candidate at its parent's level plus a jump that the caller describes."""
        self._factors[-1] = [1, -1, 0, 0, 0]
        self._kind[-1], self._precision[-1], self._shift[-1] = _GIVEN, 1 / variance, mean / variance

    def widen_jump_prior(self, candidate: int) -> None:
        """Give up a given prior on a jump for a wide one, which leaves the level to the candidate's own scores."""
        self._precision[candidate], self._shift[candidate] = _WIDE_SD**-2, 0.0

    def solve(self, precision: Floats, shift: Floats) -> None:
        """Join the prior to what the scores say about the levels."""
        size, factors = _SHARED + len(shift), self._factors
        joint = scatter(self._terms, self._precision[:, None, None] * factors[:, :, None] * factors[:, None, :], size)
        joint[_SHARED:, _SHARED:] += precision
        joint[:_SHARED, :_SHARED] += np.diag(_SHARED_SD**-2)
        pull = np.bincount(self._terms.ravel(), (self._shift[:, None] * factors).ravel(), size)
        lower = scipy.linalg.lapack.dpotri(scipy.linalg.lapack.dpotrf(joint, lower=True)[0], lower=True)[0]
        covariance = lower + lower.T
        covariance.flat[:: size + 1] /= 2
        self._joint_covariance = covariance
        self._joint_mean = covariance @ (pull + np.concatenate([_SHARED_MEAN / _SHARED_SD**2, shift]))
        self.mean = self._joint_mean[_SHARED:]
        self.covariance = np.ascontiguousarray(covariance[_SHARED:, _SHARED:])

    def offset_probabilities(self, candidate: int) -> Floats:
        """By innovation, the prior chance that the candidate's level lies at each of the OFFSETS from its estimate."""
        terms, factors = self._terms[candidate], self._factors[candidate]
        inherited = factors[1:] @ self._joint_covariance[np.ix_(terms[1:], terms[1:])] @ factors[1:]
        edges = self._joint_mean[terms] @ factors + np.r_[-np.inf, (OFFSETS[1:] + OFFSETS[:-1]) / 2, np.inf]
        weights = self._weights[_ORPHAN if self._kind[candidate] == _ORPHAN else _CHILD]
        below = scipy.special.ndtr((edges[:, None, None] - _JUMP_MEAN) / np.sqrt(inherited + _JUMP_VARIANCE)) @ weights
        chances: Floats = np.maximum(np.diff(below, axis=0).T, 1e-12)
        return chances

    def refine(self, innovation_probabilities: Floats) -> None:
        """One step of expectation propagation on the jumps, and of EM on the mixture's weights."""
        free = np.flatnonzero(self._kind != _GIVEN)
        terms, factors, kind = self._terms[free], self._factors[free], self._kind[free]
        jump = (self._joint_mean[terms] * factors).sum(axis=1)
        spread = np.einsum("ci,cij,cj->c", factors, gather(terms, self._joint_covariance), factors)
        # What the scores and the other jumps say about each jump.
        precision = np.maximum(1 / spread - self._precision[free], 1e-6)
        shift = jump / spread - self._shift[free]

        variances = 1 / (precision[:, None, None] + 1 / _JUMP_VARIANCE)
        means = variances * (shift[:, None, None] + _JUMP_MEAN / _JUMP_VARIANCE)
        evidence = 0.5 * (means**2 / variances - _JUMP_MEAN**2 / _JUMP_VARIANCE + np.log(variances / _JUMP_VARIANCE))
        shares = np.exp(evidence - evidence.max(axis=(1, 2), keepdims=True)) + 1e-300
        shares *= innovation_probabilities[free, :, None] * self._weights[kind, None, :]
        shares /= shares.sum(axis=(1, 2), keepdims=True)
        mean = (shares * means).sum(axis=(1, 2))
        variance = (shares * (variances + (means - mean[:, None, None]) ** 2)).sum(axis=(1, 2))

        own = np.maximum(1 / variance - precision, 0.25)
        self._shift[free] += _DAMPING * (mean * (own + precision) - shift - self._shift[free])
        self._precision[free] += _DAMPING * (own - self._precision[free])
        counts = _WEIGHTS_STRENGTH * _JUMP_WEIGHTS + (kind == np.array([[_CHILD], [_ORPHAN]])) @ shares.sum(axis=1)
        self._weights = counts / counts.sum(axis=1, keepdims=True)
