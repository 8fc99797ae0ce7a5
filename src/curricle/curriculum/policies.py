"""From the names in the settings to policies, and from a policy's answer to one the search can use."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from curricle.bandit import published
from curricle.bandit.arms import Decision, Explorer, Odds, Priority, Situation
from curricle.bandit.evidence import evidence_priority, rate_from_evidence, sparing
from curricle.bandit.model_judges import model_explorer, model_priority, model_rater
from curricle.core.errors import InputError
from curricle.curriculum.settings import Settings
from curricle.llm.chat import ChatClient
from curricle.store.journal import StoredJournal


class Policies:
    def __init__(self, settings: Settings, journal: StoredJournal) -> None:
        self._settings = settings
        self._journal = journal
        self._priority = self._named_priority()
        self.read_feedback = settings.judge is not None or callable(settings.priority) or callable(settings.explorer)

    def odds(self, situation: Situation) -> dict[str, Odds]:
        """For every arm of the situation, with probabilities that add up to 1."""
        answer = self._priority(situation)
        known = [arm.id for arm in situation.arms]
        if not isinstance(answer, Mapping) or not set(answer) <= set(known):
            raise InputError(
                f"The priority gave {answer!r:.80}. Return a dict from the situation's arm ids to weights."
            )
        odds = {name: answer.get(name, 0.0) for name in known}
        given = {
            n: o if isinstance(o, Odds) else Odds(o, "weighed by your priority", judge="user") for n, o in odds.items()
        }
        weights = [one.probability for one in given.values()]
        if not all(hasattr(weight, "__float__") and 0 <= weight < math.inf for weight in weights):
            raise InputError(f"The priority gave the weights {weights!r:.80}. Each must be a number, 0 or more.")
        total = float(sum(weights))
        return {
            name: replace(one, probability=float(one.probability) / total if total else 1 / len(given))
            for name, one in given.items()
        }

    def decide(self, situation: Situation, offline: Explorer) -> Decision:
        answer = self._named_explorer(offline)(situation)
        decision = answer if isinstance(answer, Decision) else Decision(answer, "chosen by your explorer", "user")
        if decision.action not in ("draw", "pull"):
            raise InputError(f"The explorer gave {decision.action!r:.80}. Return 'draw' or 'pull'.")
        return decision

    def _named_priority(self) -> Priority:
        settings = self._settings
        softmax = settings.temperature, settings.probability_floor
        match settings.priority:
            case "evidence":
                return evidence_priority(sparing(model_rater(self._client), self._journal) if self._client else None)
            case "uniform":
                return lambda situation: published.uniform_priority(situation, *softmax)
            case "ema":
                return published.ema_priority(settings.ema_rate, *softmax)
            case "model" if self._client:
                return model_priority(model_rater(self._client), rate_from_evidence, *softmax)
            case "model":
                return self._published_rule_on_offline_ratings
        assert callable(settings.priority)
        return settings.priority

    def _published_rule_on_offline_ratings(self, situation: Situation) -> dict[str, Odds]:
        values = {arm: Odds(r.priority, r.reason, r) for arm, r in rate_from_evidence(situation).items()}
        return published.odds_from_values(
            situation, values, self._settings.temperature, self._settings.probability_floor
        )

    def _named_explorer(self, offline: Explorer) -> Explorer:
        match self._settings.explorer:
            case "schedule":
                return published.draw_schedule(self._settings.draw_every)
            case "ucb-air":
                return published.ucb_air(self._settings.ucb_exponent)
            case "model" if self._client:
                return model_explorer(self._client, offline)
        return self._settings.explorer if callable(self._settings.explorer) else offline

    @cached_property
    def _client(self) -> ChatClient | None:
        return ChatClient(self._settings.judge, self._journal) if self._settings.judge else None
