"""The default method: a first round for everyone, a second for the uncertain, and the rest banked for the run-off."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from curricle.evaluation.validation.estimators import Interval, normal_interval
from curricle.evaluation.validation.rounds import Rounds
from curricle.evaluation.validation.table import Table

_ROUND = 0.35  # Of a candidate's share.
_UNCERTAIN = 0.16  # A candidate gets more of its share while its error is above this, in deviations of the scores.
_PROBES = 4
_RUN_OFF_ROUNDS = 24
_NEGLIGIBLE = 1e-5  # An expected gain, in deviations of the scores, that is worth no more rollouts.


class Race:
    def __init__(
        self, table: Table, rng: np.random.Generator, noisy: bool | None, early_stop: bool, round_size: int | None
    ) -> None:
        self._rounds = Rounds(table, rng, noisy)
        self._table, self._early_stop, self._round_size = table, early_stop, round_size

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
        size = min(share - probes, max(math.ceil(_ROUND * share), least + 1) if self._early_stop else share)
        rest = share - rounds.run(candidate, size, with_pinned=True)
        rest -= rounds.probe(candidate, probes)
        while rest > 0 and not (self._early_stop and self.estimate(candidate).sd < _UNCERTAIN * rounds.spread):
            if not (taken := rounds.run(candidate, min(rest, self._round_size or size))):
                return
            rest -= taken

    def _next_round(self, candidates: Sequence[int], size: int) -> bool:
        """It goes to the candidate that is most to blame for the chance of a wrong choice. False if there is none."""
        rounds, leader = self._rounds, self.leader(candidates)
        posterior, blame = rounds.posterior(), dict.fromkeys(candidates, 0.0)
        for rival in (one for one in candidates if one != leader):
            gap, shared = posterior.difference(rival, leader), posterior.covariance[rival, leader]
            for one in (rival, leader):
                part = max(posterior.covariance[one, one] - shared, 0) / (gap.sd**2 + 1e-30)
                blame[one] = max(blame[one], gap.regret * part)
        for one in sorted(blame, key=lambda one: -round(blame[one] / rounds.spread, 9)):
            if blame[one] < _NEGLIGIBLE * rounds.spread:
                break
            if not self._table.rows[one].given_up and rounds.run(one, max(size, self._table.least_round(one))):
                return True
        return False
