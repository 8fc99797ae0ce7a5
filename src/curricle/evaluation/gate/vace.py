"""VACE: train the weights, propose a harness revision from that training, and keep it only if it holds up."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from curricle.core.errors import InputError, Outage, suggest
from curricle.evaluation.gate.comparison import Comparison, Verdict, check_options, checked_tasks, compare

WeightsT = TypeVar("WeightsT")
HarnessT = TypeVar("HarnessT")

logger = logging.getLogger(__name__)

RULES = ("gate", "vace", "ungated")
_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class Round(Generic[HarnessT]):
    """One training step and its revision. `revision` and `verdict` are None if nothing new was proposed."""

    number: int
    incumbent: HarnessT
    revision: HarnessT | None = None
    verdict: Verdict | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Alternation(Generic[WeightsT, HarnessT]):
    """The latest weights and harness, and the rounds that led to them."""

    weights: WeightsT
    harness: HarnessT
    rounds: tuple[Round[HarnessT], ...]

    @property
    def accepted(self) -> int:
        return self._count("accept")

    @property
    def rejected(self) -> int:
        return self._count("reject")

    @property
    def undecided(self) -> int:
        return self._count("undecided")

    @property
    def rollouts(self) -> int:
        """Spent on validation. Training's rollouts are the caller's to count."""
        return sum(each.comparison.rollouts for each in self.rounds if each.comparison)

    def _count(self, verdict: Verdict) -> int:
        return sum(each.verdict == verdict for each in self.rounds)


def alternate(
    weights: WeightsT,
    harness: HarnessT,
    *,
    train: Callable[[WeightsT, HarnessT], tuple[WeightsT, Any]],
    propose: Callable[[WeightsT, HarnessT, Any], HarnessT | None],
    evaluate: Callable[[WeightsT, HarnessT, list[Any]], Iterable[float | None]],
    tasks: Iterable[Any],
    rounds: int,
    rule: str = "gate",
    alpha: float = 0.05,
    repeats: int = 1,
    round_size: int = 5,
    seed: int = 0,
    on_round: Callable[[Alternation[WeightsT, HarnessT]], object] | None = None,
) -> Alternation[WeightsT, HarnessT]:
    """Improve weights and harness in turn, for `rounds` rounds.

    `train(weights, harness)` returns new weights and its trajectories. `propose(weights, harness, trajectories)`
    returns a revision, or None. `evaluate(weights, harness, tasks)` scores validation tasks. Incumbent and revision
    are both run afresh on the new weights: no score outlives its round.

    `rule` is "gate" (shown better; undecided keeps the incumbent), "vace" (the paper's: a higher mean on all
    tasks) or "ungated". `alpha`, `repeats` and `round_size` are as in `compare`. `on_round` gets the result so far.
    """
    if rule not in RULES:
        raise InputError(f"There is no rule {rule!r}. {suggest(str(rule), RULES)}")
    check_options(alpha, rounds=rounds, repeats=repeats, round_size=round_size, seed=seed)
    for name, function in {"train": train, "propose": propose, "evaluate": evaluate}.items():
        if not callable(function):
            raise InputError(f"`{name}` must be a function, not a {type(function).__name__}.")
    pool = checked_tasks(tasks)
    size = round_size if rule == "gate" else len(pool)
    gate = partial(compare, tasks=pool, alpha=alpha, repeats=repeats, round_size=size)
    result = Alternation(weights, harness, ())
    for number, order in enumerate(np.random.SeedSequence(seed).generate_state(rounds), start=1):
        weights, trajectories = _trained(train(weights, harness))
        revision = _revision(propose, weights, harness, trajectories)
        if revision is None:
            latest = Round(number, harness)
        elif rule == "ungated":
            latest = Round(number, harness, revision, "accept")
        else:
            comparison = gate(harness, revision, evaluate=partial(evaluate, weights), seed=int(order))
            verdict = comparison.verdict if rule == "gate" else _higher_mean(comparison)
            latest = Round(number, harness, revision, verdict, comparison)
        if revision is not None and latest.verdict == "accept":
            harness = revision
        result = Alternation(weights, harness, (*result.rounds, latest))
        if on_round:
            on_round(result)
    return result


def _trained(answer: tuple[WeightsT, Any]) -> tuple[WeightsT, Any]:
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError("`train` must return a pair: the new weights, and the trajectories that it trained on.")
    return answer


def _revision(
    propose: Callable[[WeightsT, HarnessT, Any], HarnessT | None],
    weights: WeightsT,
    harness: HarnessT,
    trajectories: Any,
) -> HarnessT | None:
    try:
        # A proposer that edits in place would otherwise change the incumbent, and so get past the gate.
        revision = propose(weights, copy.deepcopy(harness), trajectories)
    except Outage as outage:
        logger.warning("No revision this round, because the proposer had an outage: %s", outage)
        return None
    try:
        return None if revision == harness else revision
    except (ValueError, RuntimeError):  # Arrays and tensors compare element by element.
        return revision


def _higher_mean(comparison: Comparison) -> Verdict:
    """The paper's rule, under which a tie loses. It is undecided only if lost scores could change the answer."""
    if comparison.worst_case > _ROUNDING_ERROR:
        return "accept"
    return "undecided" if comparison.best_case > _ROUNDING_ERROR else "reject"
