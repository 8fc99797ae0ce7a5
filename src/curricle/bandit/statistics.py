"""Patterns as arms: what each costs the parent, and how it has answered the patches aimed at it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from curricle._lineage import Lineage
from curricle._records import Rating
from curricle.bandit.arms import Arm, Attempt, Status
from curricle.bandit.history import Failures, History

_ALREADY_SHOWN = 0.3  # A failure that outlasted a kept patch which was shown it counts this much of a fresh one.
_USUAL_PERSISTENCE = 0.85  # Before any repeat, most failures are taken to come back.
_PRIOR_REPEATS = 2.5  # How many repeats that belief, and then the run's own rate, stands for.
_LEAST_TRIES = 8  # Before a pattern is stuck.
_BROAD = 16  # A pattern with more failures than this may hide several causes, each of which needs its own tries.
_MOST_TRIES = 80
_CURED_IN_VAIN = 0.3  # Of a failed try, so that a pattern whose every cure does harm gives way in the end.
_REMEMBERED = 90  # Attempts. Older ones were made on another harness.
EXAMPLES = 3


class Named(Protocol):
    """What the registry says of a pattern."""

    id: str
    label: str
    description: str
    muted: bool
    manual_rating: Rating | None


class _Tries(NamedTuple):
    """How a pattern has answered the latest patches. The counts are since one was last kept."""

    attempts: tuple[Attempt, ...]
    resisted: float
    resistance: int
    unanswered: int
    declined: int
    has_untried: bool


class ArmStatistics:
    """Failures are regrouped as the registry learns, so an attempt belongs to whatever pattern its targets have now."""

    def __init__(self, history: History, lineage: Lineage) -> None:
        self.attempts: list[Attempt] = []
        self.accepted: list[Attempt] = []
        self.times_shown: Counter[str] = Counter()
        self.exhausted: defaultdict[str, set[str]] = defaultdict(set)
        """By parent, the scenarios for which the optimizer could only repeat itself."""
        self.ratings: dict[str, Rating] = {}
        self.observations: defaultdict[str, list[float]] = defaultdict(list)
        self.fresh_starts: dict[str, int] = {}
        """The step before which tries no longer count against an arm."""
        self._history = history
        self._lineage = lineage
        self._aims: list[tuple[str | None, Sequence[str]]] = []
        self._targets: set[str] = set()
        self._by_arm: defaultdict[str, list[Attempt]] = defaultdict(list)
        self._tries: dict[str, tuple[int, _Tries]] = {}
        self._grouped, self._grouped_under = 0, history.pass_mark

    def add(self, attempt: Attempt, arm: str | None, targets: Sequence[str]) -> None:
        """`targets` are the slots of the failures that it was aimed at."""
        self.attempts.append(attempt)
        self.accepted += [attempt] * (attempt.outcome == "accepted")
        self._aims.append((arm, targets))
        self._targets.update(targets)
        if attempt.outcome in ("accepted", "rejected", "no_patch"):
            self.times_shown.update(attempt.scenarios)

    @property
    def harm_rate(self) -> float:
        """How often a patch that cured its batch was turned down afterwards, by Laplace's rule."""
        cures = [attempt.outcome != "accepted" for attempt in self.attempts[-_REMEMBERED:] if attempt.fixed]
        return (sum(cures) + 1) / (len(cures) + 2)

    def arms(
        self,
        parent: str,
        patterns: Iterable[Named],
        usable: Set[str],
        status: Callable[..., Status],
        *,
        noise_in_patches: float = 1.0,
        tagged: Mapping[str, Collection[str]] = {},
    ) -> list[Arm]:
        """Every pattern that is not muted and has a usable scenario. A person's tag stands for a failure until then."""
        found = self._history.failures(parent, noise_in_patches, EXAMPLES)
        repeats, came_back = (sum(getattr(one, name) for one in found.values()) for name in ("repeats", "came_back"))
        usual, seen, arms = _shrunk(came_back, repeats, _USUAL_PERSISTENCE), self._lineage.seen_by(parent), []
        self._group_attempts()
        for pattern in patterns:
            failures = found.get(pattern.id) or Failures({}, (), [], 0, 0, 0, 0)
            chances, failing = failures.chances, failures.failing
            if pattern.id in tagged or not chances.keys() <= usable:
                by_hand = {name: float(name not in self._history.by_scenario) for name in tagged.get(pattern.id, ())}
                chances = {name: chance for name, chance in (by_hand | chances).items() if name in usable}
                still = set(failing)
                failing = tuple(name for name in chances if name in still or by_hand.get(name))
            if pattern.muted or not chances:
                continue
            tries, allowed = self._tries_of(pattern.id), _tries_allowed(len(failing))
            is_stuck = tries.resistance >= allowed and not tries.has_untried
            arms.append(
                Arm(
                    id=pattern.id,
                    label=pattern.label,
                    description=pattern.description,
                    scenarios=tuple(chances),
                    failing=failing,
                    status=status(
                        failing=bool(failing),
                        relapsed=failures.relapsed,
                        cured=len(chances) - len(failing),
                        resisted=is_stuck,
                    ),
                    created=failures.created,
                    attempts=tries.attempts,
                    observations=tuple(self.observations.get(pattern.id, ())),
                    manual_rating=pattern.manual_rating,
                    rating=self.ratings.get(pattern.id),
                    chances=chances,
                    latest=tuple(self._history.runs[place].slot for place in failures.runs),
                    share=self.share(self._unmended(seen, chances)),
                    persistence=_shrunk(failures.came_back, failures.repeats, usual),
                    repeats=failures.repeats,
                    resisted=tries.resisted,
                    declined=tries.declined,
                    is_declined=tries.unanswered >= allowed and not tries.has_untried,
                )
            )
        return arms

    def share(self, failures: float) -> float:
        """Of all scenarios. Being noticed at all flatters a rare pattern, so half a scenario is taken off."""
        return max(failures - 0.5, failures / 2) / max(len(self._history.by_scenario), 1)

    def _unmended(self, seen: Sequence[str], chances: Mapping[str, float]) -> float:
        return sum(chances.values()) - (1 - _ALREADY_SHOWN) * sum(chances.get(name, 0.0) for name in seen)

    def _tries_of(self, arm: str) -> _Tries:
        start = self.fresh_starts.get(arm, 0)
        if arm not in self._tries or self._tries[arm][0] != start:
            latest = [one for one in self._by_arm[arm][-_REMEMBERED:] if one.step >= start]
            since_kept = _since_last_kept(latest)
            tries = _Tries(
                attempts=tuple(self._by_arm[arm]),
                resisted=_resisted(latest),
                resistance=sum(map(_resistance, since_kept)),
                unanswered=sum(not _resistance(one) for one in since_kept),
                declined=sum(one.outcome == "no_patch" and not one.untried for one in since_kept),
                has_untried=bool(since_kept and since_kept[-1].untried),
            )
            self._tries[arm] = start, tries
        return self._tries[arm][1]

    def _group_attempts(self) -> None:
        history = self._history
        if history.pass_mark != self._grouped_under or not history.regrouped.isdisjoint(self._targets):
            self._by_arm, self._grouped, self._grouped_under = defaultdict(list), 0, history.pass_mark
            self._tries.clear()
        history.regrouped.clear()
        for attempt, (arm, targets) in zip(self.attempts[self._grouped :], self._aims[self._grouped :], strict=True):
            runs = filter(None, map(history.run, targets))
            shown = [patterns for run in runs if (patterns := history.patterns(run))]
            for name in {arm if arm and arm in patterns else patterns[0] for patterns in shown} or {arm or ""}:
                self._by_arm[name].append(attempt)
                self._tries.pop(name, None)
        self._grouped = len(self.attempts)


def _tries_allowed(failures: int) -> float:
    """A try more for every two failures, and two for each once the pattern is broad."""
    return min(_LEAST_TRIES + min(failures, _BROAD) / 2 + 2 * max(failures - _BROAD, 0), _MOST_TRIES)


def _shrunk(came_back: int, repeats: int, usual: float) -> float:
    return (came_back + _PRIOR_REPEATS * usual) / (repeats + _PRIOR_REPEATS)


def _since_last_kept(attempts: Sequence[Attempt]) -> list[Attempt]:
    start = max((place + 1 for place, one in enumerate(attempts) if one.outcome == "accepted"), default=0)
    return [one for one in attempts[start:] if one.outcome in ("rejected", "no_patch")]


def _resisted(attempts: Sequence[Attempt]) -> float:
    """How far the tries suggest that no patch can cure the pattern. A cure that was turned down says that one can."""
    total = 0.0
    for attempt in attempts:
        if attempt.outcome == "accepted":
            total += 1 - attempt.cure
        elif attempt.fixed:
            total = total / 2 + _CURED_IN_VAIN
        else:
            total += _resistance(attempt) > 0
    return total


def _resistance(attempt: Attempt) -> int:
    """A patch that was never run says nothing of the pattern. A writer that repeats itself has run out of ideas."""
    return _LEAST_TRIES // 2 if attempt.repeated else int(attempt.outcome == "rejected" and bool(attempt.after))
