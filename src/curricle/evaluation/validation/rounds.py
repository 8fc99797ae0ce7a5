"""Runs the default method's rounds: picks their tasks, pays for them and fits the score model to what came back."""

from __future__ import annotations

import math

import numpy as np

from curricle.evaluation import model, pool
from curricle.evaluation.validation.sampling import (
    Floats,
    Indices,
    Sample,
    around_pinned,
    exact_sample,
    inclusion_probabilities,
)
from curricle.evaluation.validation.table import Table

_AGREEMENTS = 16  # Repeats that must all agree before scores count as free of noise.
_TRIES = 2  # A candidate is no longer sent to a task where its outages lead its scores by this many.
_ROUNDING = 1e-6
_LEAST_DOUBT = 0.02  # Of the usual doubt, added to each task's so that any can be drawn.


class Rounds:
    def __init__(self, table: Table, rng: np.random.Generator, noisy: bool | None) -> None:
        self.table = table
        self.noisy = noisy
        self.rollouts_left = 0
        self.cost_left = 0.0
        self._rng = rng
        self.spread = 1.0
        """The standard deviation of the scores."""
        self._agreements = 0
        self._expected_gains: dict[int, model.Normal] = {}
        self._prediction: pool.Prediction | None = None

    def add(self, candidate: int, expected_gain: tuple[float, float] | None) -> None:
        self._prediction = None
        if expected_gain is not None:
            self._expected_gains[candidate] = model.Normal(*expected_gain)

    def posterior(self) -> model.Posterior:
        return self._predict().posterior

    def usable(self, candidate: int) -> Floats:
        """1 for each task that is affordable and can still tell something about the candidate, else 0."""
        scored, lost = self.table.counts(candidate)
        usable = (lost < _TRIES + scored) & (self.table.prices <= self.cost_left + _ROUNDING)
        if self.noisy is False:
            usable &= scored == 0
        return usable.astype(float)

    def run_in_full(self, candidate: int) -> None:
        scored, _ = self.table.counts(candidate)
        tasks = np.flatnonzero(scored == 0) if self.noisy is False else np.arange(self.table.size)
        if len(tasks):
            self._learn(candidate, tasks, self.table.run_sample(candidate, Sample(tasks, np.ones(len(tasks)))))

    def run(self, candidate: int, size: int, *, with_pinned: bool = False) -> int:
        """Run a round of at most `size` rollouts, and say how many it took.

        Until the candidate has a score, the round is a probability sample.
        """
        table = self.table
        size = min(size, self.rollouts_left, table.size)
        if size < 1:
            return 0
        if table.rows[candidate].horvitz_thompson is None:
            if size < table.smallest_sample:
                return 0
            sample = self._draw(candidate, size)
            tasks, scores = sample.tasks, table.run_sample(candidate, sample)
        else:
            weights = self._weights(candidate) ** 2
            if with_pinned:
                weights[table.pinned] = np.inf
            tasks = self._weighted_draw(candidate, weights, size)
            if not len(tasks):
                return 0
            scores = table.run(candidate, tasks)
        return self._pay(candidate, tasks, scores)

    def probe(self, candidate: int, size: int) -> int:
        """While noise is an open question, repeat the rollouts that it would be likeliest to change."""
        if self.noisy is not None or (size := min(size, self.rollouts_left)) < 1:
            return 0
        tasks, weights = np.unique(self.table.rows[candidate].scored()[0]), np.zeros(self.table.size)
        weights[tasks] = self._predict().doubts[tasks, candidate] + _ROUNDING
        if not len(tasks := self._weighted_draw(candidate, weights, min(size, len(tasks)))):
            return 0
        return self._pay(candidate, tasks, self.table.run(candidate, tasks))

    def _predict(self) -> pool.Prediction:
        if self._prediction is None:
            rows = self.table.rows
            tasks, scores = zip(*(row.scored() for row in rows), strict=True)
            candidates = np.repeat(np.arange(len(rows)), list(map(len, tasks)))
            rollouts = pool.Rollouts(candidates, np.concatenate(tasks), np.concatenate(scores))
            self.spread = float(rollouts.scores.std() if len(candidates) else 0) or 1.0
            parents, noisy = [row.parent for row in rows], self.noisy is not False
            self._prediction = pool.predict(parents, rollouts, self.table.size, noisy, self._expected_gains)
        return self._prediction

    def _weights(self, candidate: int) -> Floats:
        """Neyman's allocation, but for a repeat, which tells less than a first run."""
        doubts, (scored, _) = self._predict().doubts[:, candidate], self.table.counts(candidate)
        weights: Floats = np.sqrt((doubts + _LEAST_DOUBT * (doubts.mean() or 1)) / self.table.prices) / (1 + scored)
        return weights

    def _pay(self, candidate: int, tasks: Indices, scores: Floats) -> int:
        self.rollouts_left -= len(tasks)
        self.cost_left -= float(self.table.prices[tasks].sum())
        self._learn(candidate, tasks, scores)
        return len(tasks)

    def _draw(self, candidate: int, size: int) -> Sample:
        table = self.table
        if not len(table.unpinned):
            return Sample(table.pinned, np.ones(table.size))
        prices = table.prices[table.unpinned]
        weights = self._weights(candidate)[table.unpinned]
        drawn = size - len(table.pinned)
        affordable = self.cost_left - table.prices[table.pinned].sum()
        while drawn > 1 and (cost := inclusion_probabilities(weights, drawn) @ prices) > affordable + _ROUNDING:
            drawn = max(1, min(drawn - 1, math.ceil(drawn * affordable / cost)))
        return around_pinned(table.pinned, table.unpinned, exact_sample(weights, drawn, self._rng))

    def _weighted_draw(self, candidate: int, weights: Floats, size: int) -> Indices:
        """Usable tasks, drawn without replacement, as far as the allowance goes."""
        prices = self.table.prices
        # Shuffled first, so that tasks with no weight do not follow the order of the caller's list.
        tasks = self._rng.permutation(np.flatnonzero(self.usable(candidate)))
        tasks = tasks[np.argsort(-weights[tasks] / self._rng.exponential(size=len(tasks)), kind="stable")[:size]]
        return np.sort(tasks[np.cumsum(prices[tasks]) <= self.cost_left + _ROUNDING])

    def _learn(self, candidate: int, tasks: Indices, scores: Floats) -> None:
        seen = ~np.isnan(scores)
        if not seen.any():
            return
        self._prediction = None
        if self.noisy is None:
            self._compare_repeats(candidate, tasks[seen], scores[seen])

    def _compare_repeats(self, candidate: int, tasks: Indices, scores: Floats) -> None:
        all_tasks, all_scores = self.table.rows[candidate].scored()
        earlier = np.full(self.table.size, np.nan)
        earlier[all_tasks[: -len(tasks)]] = all_scores[: -len(tasks)]
        changes = np.abs(scores - earlier[tasks])
        if np.any(changes > 1e-9):
            self.noisy = True
            return
        # A full second run repeats the sure tasks too, and one candidate may fail everywhere: neither settles it.
        self._agreements += min(int(np.sum(changes <= 1e-9)), _AGREEMENTS // 4)
        if self._agreements >= _AGREEMENTS:
            self.noisy = False
