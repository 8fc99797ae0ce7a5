"""The score model: what a few rollouts of each candidate say about the mean scores of all of them.

    score = the candidate's level + its slope * (the item's difficulty + an effect that near relatives share)
            + an effect of its own + noise

A child's level is its parent's plus a jump, which is mostly slight and now and then huge. A slope is near 1, but falls
for a candidate that has collapsed or is unlike the rest. The variances are learned from the scores, and all sizes are
in standard deviations of the scores, so that their scale does not matter.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curricle.evaluation.threads import one_thread

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_FADE = 0.75  # Relatives share this much less of an item's effect for each patch between them.
_JUMP_SIZES = np.array([0.05, 0.3, 2.0])  # A patch changes the level slightly, plainly, or utterly as in a collapse.
_JUMP_ODDS = np.array([[0.2, 0.7, 0.1], [0.6, 0.35, 0.05]])  # Of each size, for a candidate without a parent and with.
_DRIFT = 0.4  # Patches share a drift, since one writer's tend to help or harm alike. Its size is this part of a jump's.
_PRIOR_WEIGHT = 3  # A starting value counts as this many observations.
_WIDENING = 1.25  # The variances are estimates, and scores are not Gaussian.
_STEP = 0.7  # Whole steps of expectation propagation can oscillate.
_SLOPE_WEIGHT = 30  # The prior precision of a slope.
_JITTER = 1e-3


class Normal(NamedTuple):
    mean: float
    sd: float

    @property
    def regret(self) -> float:
        """The expected loss from acting on the sign of the mean."""
        z = abs(self.mean) / (self.sd + 1e-12)
        return self.sd * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)


class Cells(NamedTuple):
    """One entry for each pair of candidate and item that has been run."""

    candidates: Indices
    items: Indices
    means: Floats
    repeats: Floats


class Posterior(NamedTuple):
    """Of the candidates' mean scores."""

    means: Floats
    covariance: Floats

    def level(self, candidate: int) -> Normal:
        return Normal(float(self.means[candidate]), math.sqrt(max(self.covariance[candidate, candidate], 0)))

    def difference(self, a: int, b: int) -> Normal:
        variance = self.covariance[a, a] + self.covariance[b, b] - 2 * self.covariance[a, b]
        return Normal(float(self.means[a] - self.means[b]), math.sqrt(max(variance, 0)))


def noise_variance(squared_deviations: float, repeats: float, guess: float) -> float:
    """Of one rollout, from repeats, and until there are some from a guess."""
    return (squared_deviations + _PRIOR_WEIGHT * guess) / (repeats + _PRIOR_WEIGHT)


def fit(
    parents: Sequence[int | None],
    cells: Cells,
    noise: float = 0.0,
    *,
    pool: int | None = None,
    expected_gains: Mapping[int, Normal] = {},
    sweeps: int = 2,
) -> Posterior:
    """The means are over `pool` items, among them all that were run, or else over endless items like those.

    A parent comes before its children. `expected_gains` are priors on children's gains over their parents.
    Each of the `sweeps` moves the variances from their starting values toward what the scores say.
    """
    count = len(parents)
    if not len(cells.means):
        return Posterior(np.full(count, 0.5), np.eye(count) / 12)
    centre, spread = float(cells.means.mean()), float(cells.means.std())
    if spread < 1e-9:  # Scores that have all been the same so far may yet differ.
        spread = 1 / math.sqrt(len(cells.means) + 2)
    with one_thread():
        table = _Table(cells._replace(means=(cells.means - centre) / spread), count, noise / spread**2)
        priors = {
            child: Normal(gain.mean / spread, gain.sd / spread / _WIDENING) for child, gain in expected_gains.items()
        }
        means, covariance = _posterior(_Tree(parents), table, priors, pool, sweeps)
    return Posterior(centre + spread * means, covariance * (spread * _WIDENING) ** 2)


class _Tree:
    def __init__(self, parents: Sequence[int | None]) -> None:
        self.parents = np.array([parent or 0 for parent in parents])
        self.is_patch = np.array([parent is not None for parent in parents])
        self.lines = np.eye(len(parents))
        """A row for each candidate, with a one for itself and each ancestor."""
        for child in np.flatnonzero(self.is_patch):
            self.lines[child] += self.lines[self.parents[child]]
        shared = self.lines @ self.lines.T
        self.kinship = _FADE ** (np.add.outer(np.diag(shared), np.diag(shared)) - 2 * shared) * (shared > 0)

    def across_patches(self, covariance: Floats) -> Floats:
        """The variance of each child less its parent."""
        own = np.diag(covariance)
        variances: Floats = own + own[self.parents] - 2 * covariance[np.arange(len(own)), self.parents]
        return variances


class _Table:
    """Given the levels, items are independent. Those run by equally many candidates are solved in one batch."""

    def __init__(self, cells: Cells, count: int, noise: float) -> None:
        self.count, self.noise = count, noise
        order = np.argsort(cells.items, kind="stable")
        _, starts, sizes = np.unique(cells.items[order], return_index=True, return_counts=True)
        batches = [order[starts[sizes == size][:, None] + np.arange(size)] for size in np.unique(sizes)]
        self._candidates = [cells.candidates[batch] for batch in batches]
        self._scores = [cells.means[batch] for batch in batches]
        self._pairs = [who[:, :, None] * count + who[:, None, :] for who in self._candidates]
        self._noises = [np.eye(one.shape[1]) * (noise / cells.repeats[one] + _JITTER)[:, :, None] for one in batches]

    def weigh(self, kernel: Floats) -> tuple[Floats, Floats]:
        """What the scores say of the levels, as a precision matrix and the precision times the mean."""
        batches = zip(self._pairs, self._noises, strict=True)
        self._precisions = [np.linalg.inv(kernel.ravel()[pairs] + noises) for pairs, noises in batches]
        weighted = self._residuals(np.zeros(self.count))
        return self._by_pair(self._precisions), _summed(self._candidates, weighted, self.count)

    def scatter(self, levels: Floats) -> Floats:
        """Of the weighted residuals. Under the right kernel it is about the precision matrix."""
        return self._by_pair([one * one.transpose(0, 2, 1) for one in self._residuals(levels)])

    def _residuals(self, levels: Floats) -> list[Floats]:
        batches = zip(self._precisions, self._scores, self._candidates, strict=True)
        return [precision @ (scores - levels[who])[:, :, None] for precision, scores, who in batches]

    def _by_pair(self, values: Sequence[Floats]) -> Floats:
        return _summed(self._pairs, values, self.count**2).reshape(self.count, self.count)


class _Jumps:
    """One for each candidate, and last the drift. A Gaussian stands in for each mixture, by expectation propagation."""

    def __init__(self, tree: _Tree, expected: Mapping[int, Normal]) -> None:
        self._tree, self._odds, self._kinds = tree, _JUMP_ODDS, np.append(tree.is_patch, 1)
        self._is_free = np.array([number not in expected for number in range(len(self._kinds))])
        # With no parent to go by, a candidate is taken to be as many patches on as it is late.
        depths = tree.lines @ np.where(tree.is_patch, self._is_free[:-1], np.arange(len(tree.lines)))
        self._loadings = np.column_stack([tree.lines, _DRIFT * depths])
        self._means, self._variances = np.zeros(len(self._kinds)), self._odds[self._kinds] @ _JUMP_SIZES**2
        for child, gain in expected.items():
            self._means[child], self._variances[child] = gain.mean, gain.sd**2 + 1e-9

    def levels(self, precision: Floats, weighted: Floats) -> tuple[Floats, Floats]:
        """Their posterior, given what the scores say."""
        prior, means = self._prior()
        covariance = np.linalg.solve(np.eye(len(prior)) + prior @ precision, prior).astype(float)
        return means + covariance @ (weighted - precision @ means), covariance

    def refine(self, precision: Floats, weighted: Floats, kernel: Floats) -> None:
        """Move each stand-in toward the one that gives the same posterior mean and variance as its mixture."""
        (prior, means), loadings, tree, free = self._prior(), self._loadings, self._tree, self._is_free
        inverse = np.linalg.inv(np.eye(len(prior)) + precision @ prior)
        information = np.maximum((loadings * (inverse @ precision @ loadings)).sum(0), 1e-6)
        # Each jump as the scores and the other jumps alone would have it.
        seen = self._means + inverse @ (weighted - precision @ means) @ loadings / information
        doubt = np.maximum(1 / information - self._variances, 1e-6)

        # A patch that changes many scores can move the level further.
        sizes = np.outer(np.append(np.where(tree.is_patch, tree.across_patches(kernel), 1), 1), _JUMP_SIZES**2)
        totals = sizes + doubt[:, None]
        misfits = (seen[:, None] ** 2 / totals + np.log(totals)) / 2
        chances = self._odds[self._kinds] * np.exp(misfits.min(1, keepdims=True) - misfits)
        chances /= chances.sum(1, keepdims=True)
        trust, squared_trust = ((chances * (sizes / totals) ** power).sum(1) for power in (1, 2))
        own = np.maximum(1 / (trust * doubt + seen**2 * (squared_trust - trust**2)) - 1 / doubt, 1 / sizes[:, -1])

        damped = _STEP * own + (1 - _STEP) / self._variances
        shift = _STEP * seen * (trust * (own + 1 / doubt) - 1 / doubt) + (1 - _STEP) * self._means / self._variances
        self._means[free], self._variances[free] = (shift / damped)[free], 1 / damped[free]
        counts = _PRIOR_WEIGHT * _JUMP_ODDS + np.eye(2)[:, self._kinds[free]] @ chances[free]
        self._odds = counts / counts.sum(1, keepdims=True)

    def _prior(self) -> tuple[Floats, Floats]:
        """The levels' covariance and means. All start from one level, of which next to nothing is known."""
        return 100 + (self._loadings * self._variances) @ self._loadings.T, self._loadings @ self._means


def _posterior(
    tree: _Tree, table: _Table, priors: Mapping[int, Normal], pool: int | None, sweeps: int
) -> tuple[Floats, Floats]:
    """Each sweep scales every variance by the ratio of the scatter that is seen to the scatter that it predicts."""
    count, jumps = table.count, _Jumps(tree, priors)
    variances, oddity, slopes = np.full(3, max(1 - table.noise, 0.2) / 3), np.ones(count), np.ones(count)
    for sweep in range(sweeps + 1):
        parts = np.array([np.outer(slopes, slopes), np.outer(slopes, slopes) * tree.kinship, np.diag(oddity)])
        kernel = np.tensordot(variances, parts, 1)
        precision, weighted = table.weigh(kernel)
        for _ in range(2):
            jumps.refine(precision, weighted, kernel)
        levels, covariance = jumps.levels(precision, weighted)
        if sweep == sweeps:
            break

        scatter, shared = table.scatter(levels), variances[0] + variances[1] * tree.kinship
        gradient = (scatter - precision) * shared @ slopes + (1 - slopes) * _SLOPE_WEIGHT
        slopes += gradient / (np.diag(shared * np.maximum(scatter, precision)) + _SLOPE_WEIGHT)
        seen, predicted = (variances * (parts * one).sum((1, 2)) for one in (scatter, precision))
        own_seen, own_predicted = (variances[2] * oddity * np.diag(one) for one in (scatter, precision))
        variances *= (seen + _PRIOR_WEIGHT) / (predicted + _PRIOR_WEIGHT)
        oddity = (oddity * own_seen + _PRIOR_WEIGHT) / (own_predicted + _PRIOR_WEIGHT)
    if pool is None:
        return levels, covariance
    unexplained = np.eye(count) - kernel @ precision / pool
    means = unexplained @ levels + kernel @ weighted / pool
    return means, unexplained @ covariance @ unexplained.T + unexplained @ kernel / pool


def _summed(places: Sequence[Indices], values: Sequence[Floats], size: int) -> Floats:
    where, what = (np.concatenate([one.ravel() for one in arrays]) for arrays in (places, values))
    return np.bincount(where, what, size).astype(float)
