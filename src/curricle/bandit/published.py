"""ActiveSaddler's sampling rule, and the priorities, explorers and fixed orders that its paper compares with."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from curricle.bandit.arms import Action, Arm, Decision, Explorer, Odds, Order, Priority, Situation


def softmax_odds(values: Mapping[str, float], temperature: float, floor: float) -> dict[str, float]:
    """floor + (1 - K * floor) * softmax(value / temperature) over K arms; uniform once the floors add up to 1."""
    spare = 1 - len(values) * floor
    if spare <= 0:
        return dict.fromkeys(values, 1 / len(values))
    top = max(values.values(), default=0.0)
    weights = {arm: math.exp((value - top) / temperature) for arm, value in values.items()}
    total = sum(weights.values())
    return {arm: floor + spare * weight / total for arm, weight in weights.items()}


def persistence(arm: Arm, rate: float) -> float:
    """A moving average of how much the arm still fails. It starts at 1, and only observations move it."""
    average = 1.0
    for active in arm.observations:
        average = (1 - rate) * average + rate * active
    return average


def odds_from_values(
    situation: Situation, values: Mapping[str, Odds], temperature: float, floor: float
) -> dict[str, Odds]:
    """Turn each arm's value, held in `probability`, into its chance. A person's rating replaces the value."""
    valued = {
        arm.id: Odds(rating.priority, rating.reason or "rated by hand", rating, "manual")
        if (rating := arm.manual_rating)
        else values[arm.id]
        for arm in situation.arms
    }
    chances = softmax_odds({arm: odds.probability for arm, odds in valued.items()}, temperature, floor)
    return {arm: replace(odds, probability=chances[arm]) for arm, odds in valued.items()}


def uniform_priority(situation: Situation, temperature: float = 0.15, floor: float = 0.0) -> dict[str, Odds]:
    """Every arm is worth the middle of the scale, so the temperature matters only beside a person's rating."""
    values = {arm.id: Odds(0.5, "every arm is equally likely") for arm in situation.arms}
    return odds_from_values(situation, values, temperature, floor)


def ema_priority(rate: float, temperature: float, floor: float) -> Priority:
    def priority(situation: Situation) -> dict[str, Odds]:
        averages = {arm.id: persistence(arm, rate) for arm in situation.arms}
        values = {arm: Odds(average, f"its failure persistence is {average:.2f}") for arm, average in averages.items()}
        return odds_from_values(situation, values, temperature, floor)

    return priority


def draw_schedule(every: int) -> Explorer:
    """The first step has no arms and must draw, so the schedule counts from it."""

    def explorer(situation: Situation) -> Decision:
        action: Action = "draw" if (situation.step - 1) % every == 0 else "pull"
        return Decision(action, f"the schedule draws once in {every} steps")

    return explorer


def ucb_air(exponent: float) -> Explorer:
    """The arm-increasing rule: after N executions, look for more arms unless there are over N ** exponent."""

    def explorer(situation: Situation) -> Decision:
        wanted, arms = situation.executed**exponent, len(situation.arms)
        reason = f"{situation.executed} executions call for {wanted:.1f} arms, and there are {arms}"
        return Decision("draw" if wanted >= arms - 1e-9 else "pull", reason)  # 32 ** 0.6 falls just short of 8.

    return explorer


def shuffled(scenarios: Sequence[str], categories: Mapping[str, str], scores: Mapping[str, float]) -> list[str]:
    return list(scenarios)


def category_accuracy(
    scenarios: Sequence[str], categories: Mapping[str, str], scores: Mapping[str, float]
) -> list[str]:
    """Whole categories, starting with the one that the seed harness does best on."""
    groups = defaultdict(list)
    for scenario in scenarios:
        groups[categories.get(scenario, "")].append(scenario)
    return _easiest_first(list(groups.values()), scores)


def scenario_accuracy(
    scenarios: Sequence[str], categories: Mapping[str, str], scores: Mapping[str, float]
) -> list[str]:
    """Single scenarios, starting with those that the seed harness does best on."""
    return _easiest_first([[scenario] for scenario in scenarios], scores)


def _easiest_first(groups: list[list[str]], scores: Mapping[str, float]) -> list[str]:
    """Sorting is stable, so ties keep the seeded shuffle."""
    typical = fmean(scores.values() or [0.0])  # An outage says nothing about difficulty.

    def accuracy(group: list[str]) -> float:
        return fmean([scores[scenario] for scenario in group if scenario in scores] or [typical])

    return [scenario for group in sorted(groups, key=accuracy, reverse=True) for scenario in group]


ORDERS: dict[str, Order] = {
    "shuffled": shuffled,
    "category-accuracy": category_accuracy,
    "scenario-accuracy": scenario_accuracy,
}
