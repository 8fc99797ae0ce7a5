"""Patterns as arms: what each costs the parent, and how it has answered the patches aimed at it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import islice, takewhile
from typing import Protocol

from curricle.bandit.arms import Arm, Attempt, Status
from curricle.bandit.history import History
from curricle.core.records import Rating

_PERSISTENCE = (0.85, 2.5)  # The prior that a failure comes back, and the number of revisits that it counts as.
_TRIES = 8  # In a row, before a pattern is stuck. One more for every two failures, as it may hide several causes.
_MOST_TRIES = 80
EXAMPLES = 3


class Named(Protocol):
    """What the registry says of a pattern."""

    id: str
    label: str
    description: str
    muted: bool
    manual_rating: Rating | None


class ArmStatistics:
    """Failures are regrouped as the registry learns, so an attempt belongs to whatever pattern its targets have now."""

    def __init__(self, history: History) -> None:
        self.attempts: list[Attempt] = []
        self.accepted: list[Attempt] = []
        self.times_shown: Counter[str] = Counter()
        self.ratings: dict[str, Rating] = {}
        self.observations: defaultdict[str, list[float]] = defaultdict(list)
        self.fresh_starts: dict[str, int] = {}
        """The step before which tries no longer count against an arm."""
        self._history = history
        self._aims: list[tuple[str | None, Sequence[str]]] = []
        self._targets: set[str] = set()
        self._by_arm: defaultdict[str, list[Attempt]] = defaultdict(list)
        self._grouped, self._grouped_under = 0, history.pass_mark

    def add(self, attempt: Attempt, arm: str | None, targets: Sequence[str]) -> None:
        """`targets` are the slots of the failures that it was aimed at."""
        self.attempts.append(attempt)
        self.accepted += [attempt] * (attempt.outcome == "accepted")
        self._aims.append((arm, targets))
        self._targets.update(targets)

    @property
    def harm_rate(self) -> float:
        """How often a patch that mended some of its batch was turned down afterwards, by Laplace's rule."""
        cures = [attempt.outcome != "accepted" for attempt in self.attempts[-_MOST_TRIES:] if attempt.cure]
        return (sum(cures) + 1) / (len(cures) + 2)

    def arms(
        self,
        parent: str,
        patterns: Iterable[Named],
        unusable: Set[str],
        status: Callable[..., Status],
        tagged: Mapping[str, Collection[str]] = {},
    ) -> list[Arm]:
        """Every pattern that is not muted and has a usable scenario. A person's tag stands for a failure until then."""
        history, arms = self._history, []
        standing, persistence = history.standing(parent), self._persistence()
        self._group_attempts()
        for pattern in patterns:
            scenarios, failing = tuple(history.scenarios(pattern.id)), tuple(standing.failing[pattern.id])
            if unusable or pattern.id in tagged:
                by_hand = tagged.get(pattern.id, ())
                unrun = [name for name in by_hand if name not in standing.latest]
                scenarios, failing = (
                    tuple(name for name in dict.fromkeys(names) if name not in unusable)
                    for names in ([*scenarios, *by_hand], [*failing, *unrun])
                )
            if pattern.muted or not scenarios:
                continue
            tries, results = self._tries(pattern.id), history.by_pattern[pattern.id].values()
            arms.append(
                Arm(
                    id=pattern.id,
                    label=pattern.label,
                    description=pattern.description,
                    scenarios=scenarios,
                    failing=failing,
                    status=status(
                        failing=bool(failing),
                        relapsed=len(standing.failing[pattern.id].keys() & standing.relapsed),
                        cured=len(scenarios) - len(failing),
                        resisted=_is_stuck(tries, len(failing)),
                    ),
                    created=next(iter(results)).step if results else 0,
                    attempts=tuple(self._by_arm[pattern.id]),
                    observations=tuple(self.observations.get(pattern.id, ())),
                    manual_rating=pattern.manual_rating,
                    rating=self.ratings.get(pattern.id),
                    latest=tuple(scored.slot for scored in islice(reversed(results), EXAMPLES))[::-1],
                    # Being noticed at all flatters a rare pattern, so half a scenario is taken off.
                    share=max(len(failing) - 0.5, 0) / max(len(standing.latest), 1),
                    persistence=persistence[pattern.id],
                    resisted=sum(1 - one.cure * (one.outcome == "accepted") for one in tries),
                )
            )
        return arms

    def _persistence(self) -> defaultdict[str, float]:
        """How often each pattern's failures came back, shrunk toward the rate of all patterns."""
        prior, weight = _PERSISTENCE
        came_back: defaultdict[str, list[bool]] = defaultdict(list)
        for before, after in self._history.revisits:
            for pattern in self._history.patterns(before)[:1]:
                came_back[pattern].append(self._history.failed(after))
        usual = (sum(map(sum, came_back.values())) + weight * prior) / (sum(map(len, came_back.values())) + weight)
        rates = {name: (sum(seen) + weight * usual) / (len(seen) + weight) for name, seen in came_back.items()}
        return defaultdict(lambda: usual, rates)

    def _tries(self, arm: str) -> list[Attempt]:
        """The latest briefs for it that were answered."""
        start = self.fresh_starts.get(arm, 0)
        return [one for one in self._by_arm[arm][-_MOST_TRIES:] if one.step >= start and one.was_asked]

    def _group_attempts(self) -> None:
        history = self._history
        if history.pass_mark != self._grouped_under or not history.regrouped.isdisjoint(self._targets):
            self._by_arm, self._grouped, self._grouped_under = defaultdict(list), 0, history.pass_mark
        history.regrouped.clear()
        for attempt, (arm, targets) in zip(self.attempts[self._grouped :], self._aims[self._grouped :], strict=True):
            shown = [patterns for scored in history.at(targets) if (patterns := history.patterns(scored))]
            for name in {arm if arm and arm in patterns else patterns[0] for patterns in shown} or {arm or ""}:
                self._by_arm[name].append(attempt)
        self._grouped = len(self.attempts)


def _is_stuck(tries: Sequence[Attempt], failures: int) -> bool:
    """Never while its batch uses a component that no patch has tried."""
    in_vain = list(takewhile(lambda one: one.outcome != "accepted", reversed(tries)))
    return len(in_vain) >= min(_TRIES + failures // 2, _MOST_TRIES) and not in_vain[0].untried
