"""ActiveSaddler's prioritizer and exploration controller: a language model rates arms, and chooses draw or pull."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from curricle.bandit.arms import Arm, Decision, Explorer, Odds, Priority, Rater, Situation
from curricle.bandit.model_views import ACTIVITY_RATE, AMPLE, SCANT, Detail, View, fitting_view
from curricle.bandit.published import odds_from_values, persistence
from curricle.core.records import Rating
from curricle.llm.chat import Answer, ChatClient, ModelFailure
from curricle.llm.tokens import clip

_TOKENS_PER_RATING = 200  # Of the reply, with room left for a model that reasons first.
_REASON_TOKENS = 150
_TOO_BIG = "the evidence does not fit in max_prompt_tokens"

_BACKGROUND = """\
An optimizer is improving an agent's harness: its prompts, tools and control loop, around a fixed model. The agent's \
failures are grouped into patterns. To pull a pattern is to run its scenarios and aim one patch at them. To draw is to \
run unseen scenarios. A pattern's observations are the share of its scenarios that still showed it, oldest first; its \
activity is their moving average. Scores run from 0 to 1. Long histories show their latest entries."""

_RATE = f"""{_BACKGROUND}

Rate every listed pattern exactly once, for the harness as it is now, from 0 to 1 on each axis:
- severity: how much harm it still does. Each recent pass lowers this, though passes can be luck, so not to 0.
- fixability: how likely an edit to prompts, tools or the loop is to reach the cause. Weigh the patches already tried.
- breadth: how much of the whole task distribution a fix would help.
- side_effect: how likely a fix is to break what works. Here, high is bad.
If a patch cured its batch but lowered validation, the cause is reachable and the pattern is still worth a better \
patch. Keep each reason to at most twelve words."""

_EXPLORE = f"""{_BACKGROUND}

Choose the next action. Pull when some known pattern is severe, fixable and broad enough to deserve a patch now. Draw \
when the known patterns look cured, out of the harness's reach or unrewarding, or when they are few and much remains \
unseen. Weigh these; there is no threshold. If pattern_count exceeds the list, the least active were left out. Keep \
the reason to at most twenty words."""

Axis = Annotated[float, Field(ge=0, le=1)]


class _Rating(Answer):
    id: str
    reason: str = ""
    severity: Axis
    fixability: Axis
    breadth: Axis
    side_effect: Axis


class _Ratings(Answer):
    example = (
        '{"ratings": [{"id": "...", "reason": "...", '
        '"severity": 0.7, "fixability": 0.4, "breadth": 0.2, "side_effect": 0.1}]}'
    )

    ratings: list[_Rating]


class _Choice(Answer):
    example = '{"reason": "...", "action": "draw or pull"}'

    reason: str = ""
    action: Annotated[Literal["draw", "pull"], BeforeValidator(lambda action: str(action).strip().lower())]


class ModelRatings(dict[str, Rating]):
    """The ratings that a model gave. `failures` says, for each other arm, why it gave none."""

    def __init__(self, answers: Mapping[str, Rating | str]) -> None:
        super().__init__({arm: answer for arm, answer in answers.items() if isinstance(answer, Rating)})
        self.failures = {arm: answer for arm, answer in answers.items() if isinstance(answer, str)}


def model_rater(client: ChatClient) -> Rater:
    """Rates all arms in one call if they fit in it, and otherwise in several concurrent ones."""
    most = max(client.model.max_output_tokens // _TOKENS_PER_RATING, 1)

    def divide(situation: Situation, arms: Sequence[Arm]) -> list[Sequence[Arm]]:
        if len(arms) == 1 or (len(arms) <= most and fitting_view(situation, arms, AMPLE, client.room(_RATE, _Ratings))):
            return [arms]
        half = len(arms) // 2
        return divide(situation, arms[:half]) + divide(situation, arms[half:])

    def rate(situation: Situation) -> ModelRatings:
        groups = divide(situation, situation.arms) if situation.arms else []
        parts = client.map(partial(_rate_together, client, situation), groups)
        return ModelRatings({arm: answer for part in parts for arm, answer in part.items()})

    return rate


def model_priority(rater: Rater, fallback: Rater, temperature: float, floor: float) -> Priority:
    """Rates every arm afresh at every pull, with no smoothing."""

    def priority(situation: Situation) -> dict[str, Odds]:
        ratings = rater(situation)
        values = {arm: Odds(rating.priority, rating.reason, rating, "model") for arm, rating in ratings.items()}
        if unrated := [arm.id for arm in situation.arms if arm.id not in ratings]:
            stand_ins = fallback(situation)
            failures = ratings.failures if isinstance(ratings, ModelRatings) else {}
            for arm in unrated:
                reason = _stood_in(stand_ins[arm].reason, failures.get(arm, "it gave no rating"))
                values[arm] = Odds(stand_ins[arm].priority, reason, replace(stand_ins[arm], reason=reason))
        return odds_from_values(situation, values, temperature, floor)

    return priority


def model_explorer(client: ChatClient, fallback: Explorer) -> Explorer:
    def explorer(situation: Situation) -> Decision:
        try:
            choice = client.structured(_EXPLORE, partial(_overview, situation), _Choice)
        except ModelFailure as failure:
            offline = fallback(situation)
            action, reason = (offline.action, offline.reason) if isinstance(offline, Decision) else (offline, "")
            return Decision(action, _stood_in(reason, str(failure)))
        return Decision(choice.action, clip(choice.reason, _REASON_TOKENS), "model")

    return explorer


def _rate_together(client: ChatClient, situation: Situation, arms: Sequence[Arm]) -> Mapping[str, Rating | str]:
    """Each arm's rating, or why there is none."""
    ids = {arm.id.strip(): arm.id for arm in arms}
    limits: dict[str, View] = {"id": {"enum": list(ids)}, "ratings": {"minItems": len(ids), "maxItems": len(ids)}}

    def view(room: int) -> View:
        if fitting := fitting_view(situation, arms, AMPLE + SCANT, room):
            return fitting
        raise ModelFailure(_TOO_BIG)

    def each_once(answer: _Ratings) -> None:
        counts = Counter(rating.id for rating in answer.ratings)
        if invented := [name for name in counts if name not in ids]:
            raise ValueError(f"these ids are not on the list: {', '.join(invented)}")
        if wrong := [name for name in ids if counts[name] != 1]:
            raise ValueError(f"these patterns must be rated exactly once: {', '.join(wrong)}")

    try:
        answer = client.structured(_RATE, view, _Ratings, limits=limits, check=each_once)
    except ModelFailure as failure:
        return dict.fromkeys(ids.values(), str(failure))
    return {
        ids[r.id]: Rating(r.severity, r.fixability, r.breadth, r.side_effect, clip(r.reason, _REASON_TOKENS))
        for r in answer.ratings
    }


def _overview(situation: Situation, room: int) -> View:
    """One decision cannot be split over calls, so detail goes first, and then the least active arms."""
    arms = sorted(situation.arms, key=lambda arm: -persistence(arm, ACTIVITY_RATE))
    details: Sequence[Detail] = AMPLE + SCANT
    while arms:
        if view := fitting_view(situation, arms, details, room):
            return view
        arms, details = arms[: len(arms) * 9 // 10], SCANT[-1:]
    raise ModelFailure(_TOO_BIG)


def _stood_in(reason: str, failure: str) -> str:
    return f"{reason} (offline fallback, as the model failed: {failure})".lstrip()
