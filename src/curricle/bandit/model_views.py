"""What a model judge is shown of a run, in as much detail as its token budget allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import Any, TypeVar

from curricle.bandit.arms import Arm, Attempt, Situation
from curricle.bandit.published import persistence
from curricle.core.secrets import redact
from curricle.llm.chat import quote
from curricle.llm.tokens import clip, count_tokens

T = TypeVar("T")
View = dict[str, Any]

ACTIVITY_RATE = 0.9  # ActiveSaddler's shipped value. Activity is context for the judges, and nothing else.


@dataclass(frozen=True)
class Detail:
    tokens: int
    """For each text."""
    entries: int
    """For each history. The latest are kept."""

    def text(self, text: str, times: int = 1) -> str:
        return _shortened(text, self.tokens * times)

    def latest(self, entries: Sequence[T], times: int = 1) -> Sequence[T]:
        return entries[max(len(entries) - self.entries * times, 0) :]


AMPLE = (Detail(300, 12), Detail(150, 8), Detail(80, 5), Detail(50, 3))
SCANT = (Detail(30, 2), Detail(20, 1), Detail(20, 0))


def fitting_view(situation: Situation, arms: Sequence[Arm], details: Sequence[Detail], tokens: int) -> View | None:
    """The first of these levels of detail that fits, if any does."""
    runs = _scenario_runs(situation.history)
    for detail in details:
        view = {
            "step": situation.step,
            "pattern_count": len(situation.arms),
            "seen_scenarios": situation.seen,
            "unseen_scenarios": situation.unseen,
            "draw_epoch": situation.epoch,
            "accepted_patch_count": len(situation.lineage),
            "harness_lineage": [_attempt(attempt, detail) for attempt in detail.latest(situation.lineage)],
            "patterns": [],
        }
        patterns: list[View] = []
        left = tokens - count_tokens(quote(view))
        for arm in arms:
            patterns.append(_arm(arm, runs, detail))
            if (left := left - count_tokens(quote(patterns[-1])) - 1) < 0:
                break
        else:
            return {**view, "patterns": patterns}
    return None


def _arm(arm: Arm, runs: dict[str, list[View]], detail: Detail) -> View:
    rating = arm.manual_rating or arm.rating
    view = {
        "id": arm.id,
        "label": detail.text(arm.label),
        "activity": round(persistence(arm, ACTIVITY_RATE), 2),
        "scenario_count": len(arm.scenarios),
        "failing_count": len(arm.failing),
        "pull_count": len(arm.attempts),
        "latest_priority": None if rating is None else round(rating.priority, 2),
    }
    if detail.entries:
        view |= {
            "description": detail.text(arm.description),
            "latest_rating": rating and {**asdict(rating), "reason": detail.text(rating.reason)},
            "observations": [round(active, 2) for active in detail.latest(arm.observations, 3)],
            "root_causes": [detail.text(cause) for cause in detail.latest(list(dict.fromkeys(arm.causes)))],
            "feedback": [detail.text(example) for example in detail.latest(arm.examples)],
            "scenarios": [
                {"id": detail.text(scenario), "history": detail.latest(runs.get(scenario, []))}
                for scenario in detail.latest(sorted(arm.scenarios, key=set(arm.failing).__contains__))
            ],
            "pulls": [_attempt(attempt, detail) for attempt in detail.latest(arm.attempts)],
        }
    return _present(view)


def _attempt(attempt: Attempt, detail: Detail) -> View:
    results = [{"scenario": detail.text(scenario), **scores} for scenario, scores in _results(attempt)]
    return _present(
        {
            "step": attempt.step,
            "outcome": attempt.outcome,
            "reason": detail.text(attempt.reason),
            "diff": detail.text(attempt.diff, 2),
            "results": detail.latest(results, 3),
            "parent_validation": _rounded(attempt.parent_score),
            "child_validation": _rounded(attempt.child_score),
        }
    )


def _scenario_runs(history: Sequence[Attempt]) -> dict[str, list[View]]:
    runs: dict[str, list[View]] = {}
    for attempt in history:
        for scenario, scores in _results(attempt):
            runs.setdefault(scenario, []).append({"step": attempt.step, **scores})
    return runs


def _results(attempt: Attempt) -> Iterator[tuple[str, View]]:
    for scenario, before, after in zip_longest(attempt.scenarios, attempt.before, attempt.after):
        if scenario is not None:
            yield scenario, _present({"before": _rounded(before), "after": _rounded(after)})


@lru_cache(maxsize=4096)  # Finding the detail that fits goes over the same texts many times.
def _shortened(text: str, tokens: int) -> str:
    return clip(redact(text), tokens)  # Keys first: a cut could leave half of one.


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 3)


def _present(view: View) -> View:
    return {name: value for name, value in view.items() if value not in (None, "", [])}
