"""Runs the default method's rounds: picks their tasks, pays for them and fits the score model to what came back."""

from __future__ import annotations

import math

import numpy as np

from curricle.evaluation import model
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
_SIMILAR = 0.5  # In deviations of the scores: how near two levels are if the same tasks tell them from others.
_NOISE = 0.25  # Until there are repeats, the part of the scores' variance that is put down to noise.
_FLOOR = 0.5  # Of the mean weight, added to each. A candidate unlike the others differs where they all agree.
_GREED = 3  # The power of the weights in a run-off. More would miss a candidate that is unlike the others.
_SWEEPS = 4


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
        self._cells: list[Floats] = []
        """For each candidate, a row for each task that it has run: the task, mean score, repeats and their scatter."""
        self._posterior: model.Posterior | None = None

    def add(self, candidate: int, expected_gain: tuple[float, float] | None) -> None:
        self._cells.append(np.zeros((0, 4)))
        self._posterior = None
        if expected_gain is not None:
            self._expected_gains[candidate] = model.Normal(*expected_gain)

    def posterior(self) -> model.Posterior:
        if self._posterior is None:
            self._posterior = self._fit({})
            # A prior that the scores alone contradict is dropped.
            gains = {
                child: gain
                for child, gain in self._expected_gains.items()
                if _agree(gain, self._posterior.difference(child, self.table.rows[child].parent or 0))
            }
            self._posterior = self._fit(gains) if gains else self._posterior
        return self._posterior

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

    def run(self, candidate: int, size: int, *, with_pinned: bool = False, rival: int | None = None) -> int:
        """Run a round of at most `size` rollouts, and say how many it took.

        Until the candidate has a score, the round is a probability sample. In a race with a `rival`, a task that
        the rival has run more often counts double, since it makes a pair, and the draw leans harder to heavy tasks.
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
            weights = self._weights(candidate)
            if with_pinned:
                weights[table.pinned] = np.inf
            if rival is not None:
                weights = (weights * (1 + (table.counts(rival)[0] > table.counts(candidate)[0]))) ** _GREED
            if not len(tasks := self._weighted_draw(candidate, weights, size)):
                return 0
            scores = table.run(candidate, tasks)
        return self._pay(candidate, tasks, scores)

    def probe(self, candidate: int, size: int) -> int:
        """While noise is an open question, repeat the rollouts that it would be likeliest to change."""
        if self.noisy is not None or (size := min(size, self.rollouts_left)) < 1:
            return 0
        tasks, weights = self._cells[candidate][:, 0].astype(np.intp), np.zeros(self.table.size)
        weights[tasks] = self._disagreement(candidate)[tasks]
        if not len(tasks := self._weighted_draw(candidate, weights, min(size, len(tasks)))):
            return 0
        return self._pay(candidate, tasks, self.table.run(candidate, tasks))

    def _fit(self, expected_gains: dict[int, model.Normal]) -> model.Posterior:
        (cells, scatter), size = self._all_cells(), self.table.size
        repeats, guess = float((cells.repeats - 1).sum()), _NOISE * self.spread**2
        noise = 0.0 if self.noisy is False else model.noise_variance(scatter, repeats, guess)
        parents = [row.parent for row in self.table.rows]
        posterior = model.fit(parents, cells, noise, pool=size, expected_gains=expected_gains, sweeps=_SWEEPS)
        for candidate, own in enumerate(self._cells if self.noisy is False else ()):
            if len(own) == size:
                posterior.means[candidate] = own[:, 1].mean()
                posterior.covariance[candidate] = posterior.covariance[:, candidate] = 0
        return posterior

    def _all_cells(self) -> tuple[model.Cells, float]:
        tasks, means, repeats, scatter = np.concatenate(self._cells).T
        candidates = np.repeat(np.arange(len(self._cells)), list(map(len, self._cells)))
        return model.Cells(candidates, tasks.astype(np.intp), means, repeats), float(scatter.sum())

    def _disagreement(self, candidate: int) -> Floats:
        """For each task, how much the scores of candidates like this one vary, as Task-CoEvolve weighs it."""
        spread = self.spread
        if not any(map(len, self._cells)):
            return np.ones(self.table.size)
        cells, levels = self._all_cells()[0], self.posterior().means
        distances = np.abs(levels - levels[candidate])[cells.candidates] / (_SIMILAR * spread)
        likeness = np.exp(distances.min() - distances)
        scores = (cells.means - levels[candidate]) / spread
        counts, sums, squares = (np.bincount(cells.items, likeness * scores**n, self.table.size) for n in range(3))
        # Half a score at the same level, and one of the usual variance, stand in where a task is little known.
        scatter = squares - sums**2 / (counts + 0.5)
        disagreement: Floats = (scatter + scatter.sum() / counts.sum() + _ROUNDING) / (counts + 0.5)
        return disagreement

    def _weights(self, candidate: int) -> Floats:
        """By disagreement for the price, and less for a repeat, which tells less than a first run."""
        scored, _ = self.table.counts(candidate)
        weights = self._disagreement(candidate) / self.table.prices
        floored: Floats = (weights + _FLOOR * weights.mean()) / (1 + scored) ** 2
        return floored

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
        all_tasks, all_scores = self.table.rows[candidate].scored()
        run, places, repeats = np.unique(all_tasks, return_inverse=True, return_counts=True)
        means = np.bincount(places, all_scores) / repeats
        scatter = np.bincount(places, (all_scores - means[places]) ** 2)
        self._cells[candidate], self._posterior = np.column_stack([run, means, repeats, scatter]), None
        self.spread = float(self._all_cells()[0].means.std()) or 1.0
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


def _agree(a: model.Normal, b: model.Normal) -> bool:
    return abs(a.mean - b.mean) < 2 * math.hypot(a.sd, b.sd)
