"""The default priority: ActiveSaddler's four axes, estimated from the run's own evidence."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, replace
from typing import Any

from curricle.bandit.arms import Arm, Odds, Rater, Situation
from curricle.core.records import Rating, digest
from curricle.core.wording import counted
from curricle.store.journal import StoredJournal

_FIXABLE = 0.65  # The prior that any patch can cure a pattern.
_TRY_FAILS = 0.45  # The chance that one try fails all the same.
_GREED = 12  # Odds go with this power of worth: close calls are shared, clear ones are not.
_MODEL_WEIGHT = 2.0  # A model's rating counts as this many scenarios of evidence.


def fix_chance(arm: Arm, fixable: float = _FIXABLE) -> float:
    """The posterior that a patch can cure it, after the tries that did not."""
    unlucky = fixable * _TRY_FAILS**arm.resisted
    return float(unlucky / max(unlucky + 1 - fixable, 1e-9))


def worth(rating: Rating) -> float:
    """A product, since a pattern that is harmless, rare or out of reach is worth nothing however the rest looks."""
    return rating.severity * rating.fixability * rating.breadth * (1 - rating.side_effect)


def rate_from_evidence(situation: Situation, priors: Mapping[str, Rating] = {}) -> dict[str, Rating]:
    failing_share = sum(arm.share for arm in situation.arms) or 1.0
    return {arm.id: _rate(arm, situation, failing_share, priors.get(arm.id)) for arm in situation.arms}


def _rate(arm: Arm, situation: Situation, failing_share: float, prior: Rating | None) -> Rating:
    # A flaky pattern costs less than it seems to, and its cure is harder to tell from luck.
    severity = arm.persistence**2 if arm.failing else 0.0
    fixability = fix_chance(arm, _FIXABLE if prior is None else prior.fixability)
    measured = (severity, fixability, arm.share / failing_share, situation.harm_rate)
    scenarios, pulls = counted(len(arm.scenarios), "scenario"), counted(len(arm.attempts), "pull")
    reason = f"failing in {len(arm.failing)} of its {scenarios}, after {pulls}"
    if prior is None:
        return Rating(*measured, reason)
    trust = _MODEL_WEIGHT / (_MODEL_WEIGHT + len(arm.scenarios) + len(arm.attempts))
    severity, _, breadth, side_effect = (trust * p + (1 - trust) * m for p, m in zip(astuple(prior), measured))  # noqa: B905
    return Rating(severity, fixability, breadth, side_effect, f"{reason}. The model's view: {prior.reason}")


def evidence_priority(rater: Rater | None = None) -> Callable[[Situation], dict[str, Odds]]:
    """With a `rater`, a model's ratings are the prior."""

    def priority(situation: Situation) -> dict[str, Odds]:
        unrated = [arm for arm in situation.arms if not arm.manual_rating]
        priors = rater(replace(situation, arms=unrated)) if rater and unrated else {}
        ratings = rate_from_evidence(situation, priors)
        ratings |= {arm.id: arm.manual_rating for arm in situation.arms if arm.manual_rating}
        most, odds = max(map(worth, ratings.values())) or 1.0, {}
        for arm in situation.arms:
            rating = ratings[arm.id]
            judge = "manual" if arm.manual_rating else "model" if arm.id in priors else "offline"
            reason = rating.reason or "rated by hand"
            if rater is not None and judge == "offline":
                reason += " (offline fallback, as the model gave no rating)"
            odds[arm.id] = Odds((worth(rating) / most) ** _GREED, reason, rating, judge)
        return odds

    return priority


def sparing(rater: Rater, memory: StoredJournal) -> Rater:
    """Has an arm rated again only when its evidence has changed."""

    def rate(situation: Situation) -> dict[str, Rating]:
        keys = {arm.id: digest([arm.id, arm.scenarios, arm.failing, len(arm.attempts)]) for arm in situation.arms}
        changed = [arm for arm in situation.arms if not memory.has("rating", keys[arm.id])]
        fresh = rater(replace(situation, arms=changed)) if changed else {}

        def recall(arm: str) -> Any:
            return memory.once("rating", keys[arm], lambda: (asdict(fresh[arm]), 0.0))

        return {arm: Rating(**recall(arm)) for arm, key in keys.items() if arm in fresh or memory.has("rating", key)}

    return rate
