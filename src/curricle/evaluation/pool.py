"""The score model over a known pool of tasks, where it pays to know which tasks no candidate can move.

A score is read as the rank of a hidden Gaussian value, which for pass and fail is a probit. So a better candidate gains
little on a task that everyone passes or fails. Expectation propagation gives each score a Gaussian stand-in.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, and the default search uses none.

from curricle.evaluation import model
from curricle.evaluation.model import Floats, Indices, Normal, Posterior
from curricle.evaluation.threads import one_thread

_SWEEPS = 4
_DAMPING = 0.7
_NOISE = 0.15  # The starting value, where hidden values have a variance of 1.
_STEPS = 8  # A prediction takes graded scores in this many steps.
_FAR = 20.0  # Standard deviations beyond which a normal tail loses its precision.


class Rollouts(NamedTuple):
    candidates: Indices
    tasks: Indices
    scores: Floats


class Prediction(NamedTuple):
    posterior: Posterior
    doubts: Floats
    """By task and candidate, the variance of the next score."""
    slopes: Floats
    """How fast each candidate's mean score rises with its level."""


def predict(
    parents: Sequence[int | None], rollouts: Rollouts, tasks: int, noisy: bool, expected_gains: Mapping[int, Normal]
) -> Prediction:
    """`expected_gains` are priors on children's gains over their parents. One that the scores contradict is dropped."""
    count = len(parents)
    if not len(rollouts.scores):
        return Prediction(Posterior(np.full(count, 0.5), np.eye(count) / 12), np.ones((tasks, count)), np.ones(count))

    def under(priors: Mapping[int, Normal]) -> Prediction:
        table = _RankedTable(rollouts, count, noisy)
        with one_thread():
            return table.predict(tasks, *model.solve(parents, table, priors, _SWEEPS))

    free, priors = under({}), {}
    for child, gain in expected_gains.items():
        seen, slope = free.posterior.difference(child, parents[child] or 0), free.slopes[child]
        if abs(gain.mean - seen.mean) < 2 * math.hypot(gain.sd, seen.sd):
            priors[child] = Normal(gain.mean / slope, gain.sd / slope / model.WIDENING)
    return under(priors) if priors else free


class _RankedTable(model.Table):
    # A pass or a failure bounds a value from one side only, so firmer priors would hide a collapse.
    least_jump, first_surprise, oddity_weight = 0.1, 16.0, 1.5

    def __init__(self, rollouts: Rollouts, count: int, noisy: bool) -> None:
        keys, self._cell = np.unique(rollouts.tasks * count + rollouts.candidates, return_inverse=True)
        super().__init__(keys % count, keys // count, count, np.array([0.6, 0.2, 0.2]))
        self._rollouts, self._tasks, self._noise = rollouts, keys // count, _NOISE * noisy
        # Scores that have all been the same so far may yet differ.
        scores = rollouts.scores if np.ptp(rollouts.scores) else np.r_[rollouts.scores, 0, 1]
        self._values, ranks, counts = np.unique(scores, return_inverse=True, return_counts=True)
        self._below = np.cumsum(counts)[:-1] / len(scores)
        edges, ranks = np.r_[-_FAR, scipy.special.ndtri(self._below), _FAR], ranks[: len(rollouts.scores)]
        self._bounds = edges[ranks], edges[ranks + 1]
        self._sites = _sites(np.zeros(len(ranks)), np.ones(len(ranks)), *self._bounds)
        self._pool_repeats()

    def refine(self, levels: Floats, covariance: Floats) -> None:
        """Match each stand-in to its score, given all the others."""
        residuals, spreads = np.zeros((2, len(self.scores)))
        for batch, precision, residual in zip(self.batches, self.precisions, self.residuals(levels), strict=True):
            through_levels = (precision @ covariance.ravel()[batch.pairs] * precision).sum(2)
            residuals[batch.cells], spreads[batch.cells] = (
                residual[:, :, 0],
                precision.diagonal(0, 1, 2) - through_levels,
            )
        means = (self.scores - residuals * self.noises)[self._cell]
        variances = (self.noises - spreads * self.noises**2)[self._cell]
        precisions, shifts = self._sites
        scatter = 1 / precisions + self._noise
        residuals, spreads = (shifts / precisions - means) / scatter, (1 - variances / scatter) / scatter
        left_out = shifts / precisions - residuals / spreads, np.maximum(1 / spreads - 1 / precisions, model.JITTER)
        self._sites += _DAMPING * (_sites(*left_out, *self._bounds) - self._sites)
        self._noise *= model.rescaling(self._noise * (residuals @ residuals), self._noise * spreads.sum())
        self._pool_repeats()

    def predict(self, size: int, levels: Floats, covariance: Floats, kernel: Floats) -> Prediction:
        """Each cell's expected score, and by the delta method the covariance of their means."""
        means, variances, links = np.tile(levels, (size, 1)), np.tile(np.diag(kernel), (size, 1)), []
        for batch, precision, residual in zip(self.batches, self.precisions, self.residuals(levels), strict=True):
            tasks, link = self._tasks[batch.cells[:, 0]], kernel[batch.candidates]
            means[tasks] += (link * residual).sum(1)
            variances[tasks] -= (link * (weights := precision @ link)).sum(1)
            links.append((tasks, batch.candidates, link, weights))
        variances = np.maximum(variances, 0) + np.diag(covariance)
        expected, slopes, doubts = self._scores_at(means, np.sqrt(variances + self._noise))
        steepness, unexplained = slopes.mean(0), np.zeros(self.count)
        if not self._noise:
            run = self._rollouts.tasks, self._rollouts.candidates
            expected[run], slopes[run], doubts[run] = self._rollouts.scores, 0, 0
            unexplained = np.maximum(doubts - slopes**2 * variances, 0).sum(0)
        pull, local = np.diag(slopes.sum(0)), (slopes.T @ slopes) * kernel + np.diag(unexplained)
        for tasks, candidates, *matrices in links:
            link, weights = ((slopes[tasks, None] * one).reshape(-1, self.count) for one in matrices)
            local -= link.T @ weights
            pull -= weights.T @ np.eye(self.count)[candidates.ravel()]
        total = (local + pull @ covariance @ pull.T) * (model.WIDENING / size) ** 2
        return Prediction(Posterior(expected.mean(0), total), doubts, steepness)

    def _scores_at(self, means: Floats, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, slope and variance of the score, where the hidden value is normal."""
        rises, steps = np.diff(self._values), (self._below * _STEPS).astype(np.intp)
        heights, moments = (np.bincount(steps, rises * one) for one in (1, scipy.special.ndtri(self._below)))
        thresholds, heights = moments[heights > 0] / heights[heights > 0], heights[heights > 0]
        distances = (means[:, :, None] - thresholds) / sds[:, :, None]
        chances = scipy.special.ndtr(distances)
        mean, square = chances @ heights, chances @ (heights * (2 * np.cumsum(heights) - heights))
        return self._values[0] + mean, _density(distances) @ heights / sds, np.maximum(square - mean**2, 0)

    def _pool_repeats(self) -> None:
        precisions, shifts = self._sites
        weights = 1 / (1 / precisions + self._noise)
        self.noises = 1 / np.bincount(self._cell, weights)
        self.scores = np.bincount(self._cell, weights * shifts / precisions) * self.noises


def _sites(means: Floats, variances: Floats, low: Floats, high: Floats) -> Floats:
    """The precision, and that times the mean, of an observation that tells as much as lying between the bounds."""
    sds, signs = np.sqrt(variances), np.where(low + high > 2 * means, -1.0, 1.0)  # The lower tail is the precise one.
    a, b = np.sort(signs * (np.array([low, high]) - means) / sds, axis=0)
    a, b = np.array([a, b]) + (excess := np.maximum(-_FAR - b, 0))
    mass = scipy.special.ndtr(b) - scipy.special.ndtr(a) + 1e-300
    moved = (_density(a) - _density(b)) / mass
    kept = np.clip(1 + (a * _density(a) - b * _density(b)) / mass - moved**2, model.JITTER, 1 - model.JITTER)
    return np.array([1 / kept - 1, (means + signs * sds * (moved - excess)) / kept - means]) / variances


def _density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
