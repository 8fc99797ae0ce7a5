"""The run-off: each round goes to the candidate on which it is expected to improve the final choice most."""

from __future__ import annotations

import math

import numpy as np
import scipy  # Its parts load on first use, and the default search uses none.

from curricle.evaluation.validation.rounds import Rounds
from curricle.evaluation.validation.sampling import Floats

_ROUNDS = 30
_CONTENDERS = 12
_ROUNDS_PER_SHORTLIST = 5
_NEGLIGIBLE = 1e-6  # An expected gain in score that is worth no more rollouts.


def run_off(rounds: Rounds, candidates: list[int], round_size: int | None) -> None:
    """Spend the allowance, or stop once no rollout could change the choice."""
    size = round_size or max(2, math.ceil(rounds.rollouts_left / _ROUNDS))
    while rounds.rollouts_left > 0:
        contenders = _shortlist(rounds, candidates)
        if len(contenders) < 2 or not _next_round(rounds, contenders, size):
            return
        for _ in range(_ROUNDS_PER_SHORTLIST - 1):
            if rounds.rollouts_left < 1 or not _next_round(rounds, contenders, size):
                break


def _shortlist(rounds: Rounds, candidates: list[int]) -> list[int]:
    candidates = [c for c in candidates if not rounds.table.rows[c].given_up]
    if len(candidates) <= _CONTENDERS:
        return candidates
    means, variances = rounds.survey(candidates)
    best = int(means.argmax())
    stakes = _expected_excess(means[best] - means, variances + variances[best] / 2)
    stakes[best] = np.inf
    return [candidates[i] for i in sorted(np.argsort(-stakes, kind="stable")[:_CONTENDERS])]


def _next_round(rounds: Rounds, contenders: list[int], size: int) -> bool:
    prediction = rounds.predict(*contenders)
    best = int(prediction.means.argmax())
    gaps, variances = prediction.means[best] - prediction.means, prediction.gap_variances(best) + 1e-12
    stakes = _expected_excess(gaps, variances)
    stakes[best] = -1
    rival = int(stakes.argmax())
    if stakes[rival] < _NEGLIGIBLE:
        return False

    # Each contender is measured against the leader, and the leader against its nearest rival.
    gains = prediction.information(best)
    gains[:, best] = prediction.information(rival)[:, best]
    gaps[best], variances[best] = gaps[rival], variances[rival]
    gains *= np.column_stack([rounds.usable(candidate) for candidate in contenders])
    worth = _worth(gains / rounds.table.prices[:, None], gaps, variances, size, rounds.rollouts_left)
    for position in np.argsort(-worth, kind="stable"):
        candidate = contenders[position]
        live = gains[:, position].any() and not rounds.table.rows[candidate].given_up
        weights = rounds.weights_for(candidate, gains[:, position])
        if live and rounds.run(candidate, max(size, rounds.table.least_round(candidate)), weights):
            return True
    return False


def _worth(gains: Floats, gaps: Floats, variances: Floats, size: int, left: int) -> Floats:
    """The knowledge gradient per rollout, at its best over several horizons: one round alone seldom closes a gap."""
    totals = np.cumsum(-np.sort(-gains, axis=0), axis=0)
    horizons = np.minimum(size * 2 ** np.arange(5), min(left, len(gains)))
    # Rollouts overlap in what they tell, so their gains add up as precisions do.
    resolved = totals[horizons - 1] / (1 + totals[horizons - 1] / variances)
    worth: Floats = (_expected_excess(gaps, resolved) / horizons[:, None]).max(axis=0)
    return worth


def _expected_excess(gaps: Floats, variances: Floats) -> Floats:
    """How far, on average, a normal surprise carries a contender past a leader that is `gaps` ahead."""
    sd = np.sqrt(variances) + 1e-12
    distance = gaps / sd
    excess: Floats = sd * (
        np.exp(-0.5 * distance**2) / math.sqrt(2 * math.pi) - distance * scipy.special.ndtr(-distance)
    )
    return excess
