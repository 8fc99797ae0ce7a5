"""The default method: a small first round for everyone, more for close calls, and the rest banked for the run-off."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy  # Its parts load on first use, and the default search uses none.

from curricle.evaluation.validation.estimators import Interval, normal_interval
from curricle.evaluation.validation.rounds import Rounds
from curricle.evaluation.validation.run_off import run_off
from curricle.evaluation.validation.table import Table

_FIRST_ROUND = 0.35  # Of a candidate's share.
_CLOSE_CALL = (0.3, 0.9)  # A newcomer whose chance of beating the incumbent lies between these gets another round.
_PROBES = 4
# The model takes its learned variances as known, and real scores have heavier tails than it allows.
_WIDENING = 1.25


class Race:
    def __init__(
        self, table: Table, rng: np.random.Generator, noisy: bool | None, early_stop: bool, round_size: int | None
    ) -> None:
        self._rounds = Rounds(table, rng, noisy)
        self._table = table
        self._early_stop, self._round_size = early_stop, round_size
        self._incumbent: int | None = None

    @property
    def noisy(self) -> bool | None:
        return self._rounds.noisy

    def add(self, candidate: int, expected_gain: tuple[float, float] | None) -> None:
        self._rounds.add(candidate, expected_gain)

    def score_in_full(self, candidate: int) -> None:
        self._rounds.run_in_full(candidate)
        self._challenge(candidate)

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
        if limit is None:
            run_off(rounds, list(candidates), self._round_size)
            return
        rollouts, cost = rounds.rollouts_left, rounds.cost_left
        rounds.rollouts_left = rounds.cost_left = int(limit)
        try:
            run_off(rounds, list(candidates), self._round_size)
        finally:
            # What the limit allowed comes out of the bank first, and leaves no debt.
            rounds.rollouts_left = max(0, rollouts - (limit - rounds.rollouts_left))
            rounds.cost_left = max(min(cost, 0.0), cost - (limit - rounds.cost_left))

    def estimate(self, candidate: int) -> Interval:
        prediction, bounds = self._rounds.predict(candidate), self._rounds.bounds
        mean = bounds.low + bounds.span * float(prediction.means[0])
        return normal_interval(mean, bounds.span * _WIDENING * math.sqrt(prediction.variances[0]))

    def difference(self, first: int, second: int) -> Interval:
        pair, span = self._rounds.predict(first, second), self._rounds.bounds.span
        gap = span * float(pair.means[0] - pair.means[1])
        return normal_interval(gap, span * _WIDENING * math.sqrt(pair.gap_variances(1)[0]), floor=-1.0)

    def leader(self, candidates: Sequence[int]) -> int:
        return candidates[int(self._rounds.survey(candidates)[0].argmax())]

    def _spend_share(self, candidate: int, share: int) -> None:
        rounds, least = self._rounds, self._table.smallest_sample
        probes = min(share // 4, _PROBES, share - least) if self.noisy is None else 0
        size = share - probes
        if self._early_stop:
            size = min(size, max(math.ceil(_FIRST_ROUND * share), least + 1))
        rest = share - rounds.run(candidate, size, with_pinned=True)
        rest -= rounds.probe(candidate, probes)
        if self._early_stop:
            if _CLOSE_CALL[0] < self._challenge(candidate) < _CLOSE_CALL[1]:
                rounds.run(candidate, self._round_size or size)
                self._challenge(candidate)
            return
        # Only a share that is larger than the pool, or a round that its cost cut short, leaves a rest.
        while rest > 0 and (taken := rounds.run(candidate, min(rest, self._round_size or rest))):
            rest -= taken

    def _challenge(self, candidate: int) -> float:
        """The chance that the candidate beats the incumbent, whose place it takes if that is likelier than not."""
        if self._table.rows[candidate].horvitz_thompson is None:
            return 0.5
        chance = 1.0
        if self._incumbent is not None and self._incumbent != candidate:
            gap = self.difference(candidate, self._incumbent)
            chance = float(scipy.special.ndtr(gap.mean / max(gap.sd, 1e-9)))
        if chance > 0.5:
            self._incumbent = candidate
        return chance
