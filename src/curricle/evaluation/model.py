"""The score model: what a few rollouts of each candidate say about the mean scores of all of them.

    score = the candidate's level + the item's difficulty + an effect that near relatives share + its own + noise

A child's level is its parent's plus a jump. Everything is Gaussian, the variances are learned from the scores, and all
sizes are in standard deviations of the scores, so that their scale does not matter.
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
_STRANGER = 3  # A candidate with no parent counts as this many patches from the first.
_JUMP = (0.03, 0.35)  # A jump's prior deviation: a floor, and a part of how much the patch changes single scores.
_TAILS = 3  # Degrees of freedom of the jumps. They are few, so that a collapse is believed.
_PRIOR_WEIGHT = 5  # A variance's starting value counts as this many observations.
_WIDENING = 1.15  # The variances are estimates, and scores are not Gaussian.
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


def noise_variance(squared_deviations: float, repeats: float, guess: float, variance: float) -> float:
    """Of one rollout, from repeats, and until there are some from a guess. It stays below the scores' `variance`."""
    return min((squared_deviations + _PRIOR_WEIGHT * guess) / (repeats + _PRIOR_WEIGHT), 0.9 * variance)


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
        self.is_patch = np.array([parent is not None for parent in parents], dtype=float)
        self.lengths = np.where(self.is_patch, 1.0, _STRANGER)
        self.lines = np.eye(len(parents))
        """A row for each candidate, with a one for itself and each ancestor."""
        for child in range(1, len(parents)):
            self.lines[child] += self.lines[self.parents[child]]
        shared = (self.lines * self.lengths) @ self.lines.T
        self.kinship = _FADE ** (np.add.outer(np.diag(shared), np.diag(shared)) - 2 * shared)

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


def _posterior(
    tree: _Tree, table: _Table, priors: Mapping[int, Normal], pool: int | None, sweeps: int
) -> tuple[Floats, Floats]:
    """Each sweep scales every variance by the ratio of the scatter that is seen to the scatter that it predicts."""
    count, identity = table.count, np.eye(table.count)
    variances = np.full(3, max(1 - table.noise, 0.2) / 3)
    oddity, surprise, jumpiness = np.ones(count), np.ones(count), 1.0
    expected = np.array([priors[child].mean if child in priors else 0.0 for child in range(count)])
    tree.is_patch[list(priors)] = 0  # Their drift is in their priors.
    for sweep in range(sweeps + 1):
        parts = np.array([np.ones((count, count)), tree.kinship, np.diag(oddity)])
        kernel = np.tensordot(variances, parts, 1)
        precision, weighted = table.weigh(kernel)

        usual = (_JUMP[0] + _JUMP[1] * tree.across_patches(kernel) / 2) ** 2 * tree.lengths
        usual[list(priors)] = [prior.sd**2 + 1e-9 for prior in priors.values()]
        levels, covariance = _levels(tree, expected, usual * jumpiness * surprise, precision, weighted)
        if sweep == sweeps:
            break

        scatter = table.scatter(levels)
        seen, predicted = (variances * (parts * one).sum((1, 2)) for one in (scatter, precision))
        own_seen, own_predicted = (variances[2] * oddity * np.diag(one) for one in (scatter, precision))
        variances *= (seen + _PRIOR_WEIGHT) / (predicted + _PRIOR_WEIGHT)
        oddity = (oddity * own_seen + _PRIOR_WEIGHT) / (own_predicted + _PRIOR_WEIGHT)
        jumps = ((levels - levels[tree.parents] - expected) ** 2 + tree.across_patches(covariance)) / usual
        surprise = (_TAILS + jumps / jumpiness) / (_TAILS + 1)
        jumpiness = ((jumps / surprise)[1:].sum() + _PRIOR_WEIGHT) / (count - 1 + _PRIOR_WEIGHT)
    if pool is None:
        return levels, covariance
    unexplained = identity - kernel @ precision / pool
    means = unexplained @ levels + kernel @ weighted / pool
    return means, unexplained @ covariance @ unexplained.T + unexplained @ kernel / pool


def _levels(tree: _Tree, expected: Floats, jumps: Floats, precision: Floats, weighted: Floats) -> tuple[Floats, Floats]:
    """`jumps` are prior variances. Patches also share a drift, since one writer's tend to help or to harm alike."""
    jumps[0] = 100
    depths = tree.lines @ tree.is_patch
    drift = np.median(jumps[1:]) / 4 if len(jumps) > 1 else 0.0
    prior = (tree.lines * jumps) @ tree.lines.T + np.outer(depths, depths) * drift
    covariance = np.linalg.solve(np.eye(len(jumps)) + prior @ precision, prior)
    means = tree.lines @ expected
    return means + covariance @ (weighted - precision @ means), covariance


def _summed(places: Sequence[Indices], values: Sequence[Floats], size: int) -> Floats:
    where, what = (np.concatenate([one.ravel() for one in arrays]) for arrays in (places, values))
    return np.bincount(where, what, size).astype(float)
