"""What is known, built from the record. Live or resumed, it changes only by taking in one fact after another."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice

from curricle.bandit.history import History
from curricle.bandit.statistics import ArmStatistics
from curricle.core.lineage import Lineage
from curricle.core.records import SEED, Rating, Scored, Split, digest
from curricle.curriculum import facts
from curricle.curriculum.evidence import Estimates, Evidence, Key
from curricle.curriculum.settings import Settings

_CONTENDERS = 30  # The latest of the kept candidates. Older ones are not compared any more.
_ENOUGH_TO_HOLD_BACK = 25  # Items. With fewer, a brief or two would leave nothing that a writer has not seen.
_OUTAGE_STEPS = 25  # An item that could not be run is left alone for this many steps.


class Rate:
    """How often the latest rollouts fail at today's pass mark, by Laplace's rule."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.latest: deque[Scored] = deque(maxlen=40)

    @property
    def rate(self) -> float:
        return (sum(map(self._history.failed, self.latest)) + 1) / (len(self.latest) + 2)


class State:
    """Facts about items that have since been removed or excluded are passed over."""

    def __init__(
        self, scenarios: Iterable[str], tasks: Iterable[str], excluded: Collection[str], settings: Settings
    ) -> None:
        self.excluded = set(excluded)
        shuffled = sorted(set(scenarios) - self.excluded, key=lambda name: digest([settings.seed, name]))
        self.items: dict[Split, dict[str, None]] = {
            "train": dict.fromkeys(shuffled),
            "validation": dict.fromkeys(tasks),
        }
        self.lineage = Lineage()
        self._tasks = sorted(self.items["validation"], key=lambda name: digest([settings.seed, name]))
        self.step = 0
        self.version = 0
        """Changes with every fact that an arm can depend on."""
        self.started = False
        self.kept = {SEED: 0}
        """With the rollouts spent by the time that each was kept."""
        self.parent = SEED
        self.left_behind: dict[str, str] = {}
        """Kept candidates that the search went back from, each with the reason."""
        self.has_parent_by_hand = False
        self.pinned = dict.fromkeys(settings.pinned_scenarios)
        self._shown_on_request: set[str] = set()
        self.patches, self.patch_usd, self.patches_at_last_draw = 0, 0.0, 0
        """`patches` counts the briefs that were answered, with a patch or without."""
        self.outcomes: Counter[str] = Counter()
        self.outages: dict[Key, int] = {}
        self.added: set[str] = set()
        """The scenarios that joined the run last."""
        self.queue: dict[str, None] = {}
        """Scenarios to be drawn again."""
        self.epoch = self.patches_at_refill = 0
        self.pulled_since_empty: set[str] = set()
        self.dry_at: int | None = None
        self.ending: facts.Ended | None = None
        self.settled_winner: str | None = None
        """The winner of the last ending, while no rollout has come since."""
        self._start_scores(settings.normal_pass_mark)

    def _start_scores(self, pass_mark: float) -> None:
        self.history = History(self.lineage, pass_mark)
        self.statistics = ArmStatistics(self.history)
        self.new_failing, self.doubtful_failing = Rate(self.history), Rate(self.history)
        """Of scenarios run for the first time, and of failures run again after a writer was shown them."""
        self.evidence = Evidence(self.lineage, trusts_shown=sum(map(len, self.items.values())) < _ENOUGH_TO_HOLD_BACK)
        self.validation: defaultdict[str, dict[str, list[Scored]]] = defaultdict(dict)
        self.validation_rounds: list[facts.Observed] = []
        self.unseen = dict(self.items["train"])
        """In the order that they will be drawn."""
        self.plans: list[facts.Planned] = []
        self.briefs: dict[int, facts.Briefed] = {}

    @property
    def to_draw(self) -> int:
        return len(self.unseen) + sum(name not in self.unseen for name in self.queue)

    @property
    def task_order(self) -> list[str]:
        """The one order in which all candidates take the validation tasks."""
        return list(dict.fromkeys([*self.validation[SEED], *self._tasks]))

    def contenders(self) -> list[str]:
        """The kept candidates that are still compared. A parent comes before its children."""
        latest = {SEED, self.parent, *list(self.kept)[-_CONTENDERS:]}
        return [
            name for name in self.kept if name in latest and (name in (SEED, self.parent) or self.evidence.has(name))
        ]

    def heirs(self, candidate: str) -> list[str]:
        """The kept candidates that hold its patch, itself included."""
        return [name for name in self.kept if self.lineage.descends(name, candidate)]

    def estimates(self, newcomer: str = SEED) -> Estimates:
        """Patches that were turned down take part, since they show how much a patch of this writer's can change."""
        checked = (one.candidate or SEED for one in reversed(self.statistics.attempts) if one.cure)
        others = filter(self.evidence.has, islice(checked, _CONTENDERS))
        names = {*self.contenders(), *others, newcomer, self.lineage.parent(newcomer) or SEED}
        return self.evidence.estimates(self.lineage.in_order(names))

    def is_noisy(self, told: bool | None) -> bool:
        return self.evidence.may_be_noisy if told is None else told

    def usable(self, split: Split, items: Iterable[str]) -> list[str]:
        return [item for item in items if self.is_usable((split, item))]

    def is_usable(self, key: Key) -> bool:
        return key[1] in self.items[key[0]] and self.outages.get(key, -_OUTAGE_STEPS) + _OUTAGE_STEPS <= self.step

    def apply(self, step: int, fact: facts.Fact) -> None:
        self.step = step
        self.version += not isinstance(fact, facts.Planned | facts.Drawn | facts.Briefed)
        match fact:
            case facts.Observed():
                self._observe(fact)
            case facts.Planned():
                self.plans.append(fact)
                if fact.action == "draw":
                    self.patches_at_last_draw = self.patches
                self.briefs = {}  # One was dropped with a removed scenario, which has since come back.
                if fact.arm and not (self.unseen or self.queue):
                    self.pulled_since_empty.add(fact.arm)
            case facts.Drawn():
                self.plans = []
            case facts.Briefed() if all(name in self.items["train"] for name in fact.scenarios):
                self.briefs[fact.index] = fact
                self.statistics.times_shown.update(one.item for one in self.history.at([*fact.slots, *fact.examples]))
            case facts.Written():
                self.lineage.add(fact.candidate, fact.parent, [*fact.shown, *self._shown_on_request])
            case facts.WentBack():
                self._go_to(fact.candidate, fact.reason)
            case facts.ScoresVoided():
                accepted = self.statistics.accepted
                self._start_scores(self.history.pass_mark)
                self.statistics.accepted, self.started, self.ending, self.settled_winner = accepted, False, None, None
            case facts.Attempted():
                self._note_attempt(fact)
            case facts.Rated():
                self.statistics.ratings |= {arm: Rating(*rating) for arm, rating in fact.ratings.items()}
            case facts.Refilled():
                self.queue = dict.fromkeys(name for name in fact.scenarios if name in self.items["train"])
                self.epoch, self.patches_at_refill = self.epoch + bool(self.queue), self.patches
                self.dry_at, self.pulled_since_empty = fact.dry_at or self.dry_at, set()
            case facts.Pardoned():
                self.statistics.fresh_starts |= dict.fromkeys(fact.arms, step)
            case facts.PassMarkSet():
                self.history.set_pass_mark(fact.mark)
            case facts.ItemsChanged():
                self.added = new = set(fact.scenarios)
                self.unseen = {name: None for name in self.unseen if name in new} | self.unseen
                self.ending = None
            case facts.KeptByHand():
                self._keep(fact)
            case facts.DroppedByHand():
                self._drop(fact)
            case facts.Pinned(pinned=True):
                self.pinned[fact.scenario] = None
            case facts.Pinned():
                self.pinned.pop(fact.scenario, None)
            case facts.Shown():
                self._shown_on_request.update(fact.scenarios)
            case facts.Started():
                self.started = True
            case facts.Ended():
                self.ending, self.settled_winner = fact, fact.winner
            case facts.Reopened():
                self.ending = None

    def _observe(self, fact: facts.Observed) -> None:
        for item, slot, score in zip(fact.items, fact.slots, fact.scores, strict=True):
            if fact.split == "train" and fact.purpose == "draw":
                self.queue.pop(item, None)
            if score is None:
                self.outages[fact.split, item] = self.step
            elif item in self.items[fact.split]:
                self.evidence.add(fact.candidate, (fact.split, item), score)
                self.outages.pop((fact.split, item), None)
                scored = Scored(fact.candidate, fact.split, item, slot, score, self.step)
                if fact.split == "train":
                    self._note_training(scored, fact.purpose)
                else:
                    self.validation[fact.candidate].setdefault(item, []).append(scored)
        if fact.split == "validation":
            self.validation_rounds.append(fact)
        self.settled_winner = None

    def _note_training(self, scored: Scored, purpose: str) -> None:
        history, last = self.history, self.history.add(scored)
        self.unseen.pop(scored.item, None)
        if last is None:
            self.new_failing.latest.append(scored)
        elif (
            purpose in ("draw", "pull")
            and history.failed(last)
            and self.lineage.has_seen(scored.candidate, scored.item)
        ):
            self.doubtful_failing.latest.append(scored)

    def _note_attempt(self, fact: facts.Attempted) -> None:
        self.statistics.add(attempt := fact.attempt, fact.arm, fact.targets)
        self.outcomes[attempt.outcome] += 1
        for arm, share in fact.observations.items():
            self.statistics.observations[arm].append(share)
        if fact.index is not None:
            self.briefs.pop(fact.index, None)
            self.patches, self.patch_usd = self.patches + 1, self.patch_usd + fact.usd
        if attempt.outcome == "accepted" and attempt.candidate:
            self.kept.setdefault(attempt.candidate, fact.spent)
            self.parent, self.has_parent_by_hand = attempt.candidate, False

    def _go_to(self, candidate: str, reason: str) -> None:
        left = (name for name in self.lineage.line(self.parent) if not self.lineage.descends(candidate, name))
        self.left_behind |= dict.fromkeys(left, reason)
        self.parent = candidate

    def _keep(self, fact: facts.KeptByHand) -> None:
        statistics = self.statistics
        if all(one.candidate != fact.candidate for one in statistics.accepted):
            judged = [one for one in statistics.attempts if one.candidate == fact.candidate]
            statistics.accepted += [replace(one, reason=f"{fact.reason}, though {one.reason}") for one in judged[-1:]]
        self.kept.setdefault(fact.candidate, fact.spent)
        self._go_to(fact.candidate, f"the search was sent back by hand to {fact.candidate}")
        self.has_parent_by_hand = True
        self._reopen({fact.candidate})

    def _drop(self, fact: facts.DroppedByHand) -> None:
        for name in self.heirs(fact.candidate):
            del self.kept[name]
            self.left_behind[name] = fact.reason
        if self.parent not in self.kept:
            self.parent, self.has_parent_by_hand = self.lineage.parent(fact.candidate) or SEED, False
        self._reopen(self.kept)

    def _reopen(self, parents: Collection[str]) -> None:
        """The winner is to be chosen anew, and work on any other parent is withdrawn."""
        self.plans = [plan for plan in self.plans if plan.parent in parents]
        self.briefs = {index: brief for index, brief in self.briefs.items() if brief.parent in parents}
        self.ending = self.settled_winner = None
