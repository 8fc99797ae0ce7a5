"""The default method: a first round for everyone, more where they tell most, and the rest banked for the run-off."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from curricle.evaluation.model import Normal
from curricle.evaluation.validation.estimators import Interval, normal_interval
from curricle.evaluation.validation.rounds import Rounds
from curricle.evaluation.validation.table import Table

# Parts of a share: the first round, each later one, and all of them for the average candidate.
_FIRST_ROUND, _LATER_ROUND, _ON_ARRIVAL = 0.35, 0.2, 0.63
_PROBES = 4
_RUN_OFF_ROUNDS = 24
_PRIOR_ROLLOUTS = 3  # What is known of a candidate from its relatives counts as this many rollouts of its own.
_NEGLIGIBLE = 1e-5  # An expected loss, in deviations of the scores, that is worth no more rollouts.


class Race:
    def __init__(
        self, table: Table, rng: np.random.Generator, noisy: bool | None, early_stop: bool, round_size: int | None
    ) -> None:
        self._rounds = Rounds(table, rng, noisy)
        self._table, self._early_stop, self._round_size = table, early_stop, round_size
        self._first_returns: list[float] = []
        self._overspent = 0.0
        """In shares, what arrivals have taken beyond `_ON_ARRIVAL` each."""

    @property
    def noisy(self) -> bool | None:
        return self._rounds.noisy

    def add(self, candidate: int, expected_gain: tuple[float, float] | None) -> None:
        self._rounds.add(candidate, expected_gain)

    def score_in_full(self, candidate: int) -> None:
        self._rounds.run_in_full(candidate)

    def score(self, candidate: int, share: int) -> None:
        rounds = self._rounds
        rollouts, cost = rounds.rollouts_left, rounds.cost_left
        rounds.rollouts_left += share
        rounds.cost_left += share
        try:
            self._spend_share(candidate, share)
        except BaseException:
            # Calling again after a failure must not earn the share twice.
            rounds.rollouts_left, rounds.cost_left = min(rounds.rollouts_left, rollouts), min(rounds.cost_left, cost)
            raise

    def run_off(self, candidates: Sequence[int], limit: int | None) -> None:
        rounds = self._rounds
        rollouts, cost = rounds.rollouts_left, rounds.cost_left
        if limit is not None:
            rounds.rollouts_left = rounds.cost_left = int(limit)
        size = self._round_size or max(2, math.ceil(rounds.rollouts_left / _RUN_OFF_ROUNDS))
        try:
            while rounds.rollouts_left > 0 and self._next_round(candidates, size):
                pass
        finally:
            if limit is not None:  # What the limit allowed comes out of the bank first, and leaves no debt.
                rounds.rollouts_left = max(0, rollouts - (limit - rounds.rollouts_left))
                rounds.cost_left = max(min(cost, 0.0), cost - (limit - rounds.cost_left))

    def estimate(self, candidate: int) -> Interval:
        return normal_interval(*self._rounds.posterior().level(candidate))

    def difference(self, first: int, second: int) -> Interval:
        return normal_interval(*self._rounds.posterior().difference(first, second), floor=-1.0)

    def leader(self, candidates: Sequence[int]) -> int:
        return candidates[int(self._rounds.posterior().means[list(candidates)].round(12).argmax())]

    def _spend_share(self, candidate: int, share: int) -> None:
        rounds, least = self._rounds, self._table.smallest_sample
        probes = min(share // 4, _PROBES, share - least) if self.noisy is None else 0
        size = min(share - probes, max(math.ceil(_FIRST_ROUND * share), least + 1) if self._early_stop else share)
        taken = rounds.run(candidate, size, with_pinned=True) + rounds.probe(candidate, probes)
        if not self._early_stop:
            while more := rounds.run(candidate, min(share - taken, self._round_size or size)):
                taken += more
        elif taken:
            self._refine(candidate, share, taken)

    def _refine(self, candidate: int, share: int, taken: int) -> None:
        """Neyman's allocation among candidates: go on while a rollout cuts more variance than it does for others."""

        def next_return() -> float:
            return self.estimate(candidate).sd ** 2 / taken

        size = self._round_size or math.ceil(_LATER_ROUND * share)
        self._first_returns.append(next_return())
        # Returns fall with the square of the rollouts. The bar also rises while arrivals are taking too much.
        bar = median(self._first_returns) * (_FIRST_ROUND / _ON_ARRIVAL) ** 2
        while next_return() > bar * math.exp((self._overspent + taken / share - _ON_ARRIVAL) / 2):
            if self._table.rows[candidate].given_up or not (more := self._rounds.run(candidate, size)):
                break
            taken += more
        self._overspent += taken / share - _ON_ARRIVAL

    def _next_round(self, candidates: Sequence[int], size: int) -> bool:
        """It goes to the candidate on which it would most improve the choice. False if it would on none."""
        rounds, leader = self._rounds, self.leader(candidates)
        worth = dict.fromkeys(candidates, 0.0)
        for rival in (one for one in candidates if one != leader):
            if rounds.posterior().difference(rival, leader).regret > _NEGLIGIBLE * rounds.spread:
                worth[rival] = self._knowledge_gradient(rival, leader, size)
                worth[leader] = max(worth[leader], self._knowledge_gradient(leader, rival, size))
        # Compared in single precision, so that rounding does not break ties.
        ranked = sorted(filter(worth.get, worth), key=lambda one: -np.float32(worth[one]))
        closest = next((one for one in ranked if one != leader), leader)
        for one in (one for one in ranked if not self._table.rows[one].given_up):
            if rounds.run(one, max(size, self._table.least_round(one)), rival=closest if one == leader else leader):
                return True
        return False

    def _knowledge_gradient(self, candidate: int, rival: int, size: int) -> float:
        """The expected gain from a rollout, at its best over several horizons, as one round seldom closes a gap."""
        rounds, posterior = self._rounds, self._rounds.posterior()
        gap, (own, shared) = posterior.difference(candidate, rival), posterior.covariance[candidate, [candidate, rival]]
        run = self._table.rows[candidate].rollouts
        unrun, known = max(self._table.size - run, 1) if self.noisy is False else math.inf, run + _PRIOR_ROLLOUTS
        # Of the gap's variance, the part that would go if the candidate's own mean were known.
        resolvable = max(own - shared, 0) ** 2 / (own + 1e-30) * (1 + known / unrun)
        horizons = {min(size * 2**doublings, unrun, rounds.rollouts_left) for doublings in range(5)}
        gains = (Normal(gap.mean, math.sqrt(resolvable * more / (more + known))).regret / more for more in horizons)
        return max(gains) / rounds.spread
