"""Turns a stream of recorded runs into patterns. Each ingest that brings something new is one step."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from curricle._records import Model, Trial, Unreadable, digest
from curricle.patterns.book import PatternBook
from curricle.patterns.life_cycle import status
from curricle.patterns.storage import observed_shares
from curricle.store import patterns as tables
from curricle.store.database import Database, storable
from curricle.store.journal import StoredJournal

_READ_AT_ONCE = 200
_GROUPED_AT_ONCE = 2000
_JUDGED_AT_ONCE = 32
_PROBLEMS_KEPT = 1000
_STUCK_AFTER = 3
_PERSISTING = 0.5
_REPEAT_SUFFIX = re.compile(r"~[0-9a-f]{8}$")


@dataclass
class Tally:
    """What an ingest saw. The counts include records that an earlier ingest had added."""

    passes: int = 0
    failures: int = 0
    outages: int = 0
    unreadable: int = 0
    already_ingested: int = 0
    new_failures: int = 0
    new_patterns: int = 0
    model_fallbacks: int = 0
    usd: float = 0.0
    problems: list[Unreadable] = field(default_factory=list)


class Ingest:
    """Saves as it goes, so that running an interrupted ingest again carries on where it stopped."""

    def __init__(
        self,
        database: Database,
        *,
        pass_mark: float = 0.5,
        embedder: str | Model = "auto",
        model: Model | None = None,
        max_usd: float | None = None,
    ) -> None:
        self._database = database
        self._pass_mark = pass_mark
        self._is_offline = model is None
        self._journal = StoredJournal(database, max_usd)
        self._book = PatternBook.open(database, self._journal, embedder=embedder, model=model)
        self._book.apply_edits(None)
        self._registry = self._book.registry
        self._step = (database.meta("ingests") or 0) + 1
        self._book.reach(self._step)
        self._tally = Tally()
        self._rows: dict[str, tuple[object, ...]] = {}
        self._waiting: dict[str, Trial] = {}

    def run(self, records: Iterable[Trial | Unreadable], progress: Callable[[Tally], None] | None = None) -> Tally:
        tally, known = self._tally, len(self._registry.patterns)
        size, full = (_READ_AT_ONCE, _GROUPED_AT_ONCE) if self._is_offline else (_JUDGED_AT_ONCE, _JUDGED_AT_ONCE)
        for batch in _batches(records, size):
            self._take(batch)
            if len(self._waiting) >= full or len(self._rows) >= 25 * _GROUPED_AT_ONCE:
                self._flush()
            if progress:
                progress(tally)
        self._flush()
        if tables.has_ingested(self._database, self._step):
            with self._database.transaction():
                self._follow_life_cycles()
                self._book.save()
                self._database.set_meta("ingests", self._step)
        tally.new_patterns = len(self._registry.patterns) - known
        tally.model_fallbacks, tally.usd = self._book.fallbacks, self._journal.usd
        return tally

    def _take(self, batch: list[Trial | Unreadable]) -> None:
        tally = self._tally
        problems = [record for record in batch if isinstance(record, Unreadable)]
        tally.unreadable += len(problems)
        tally.problems += problems[: _PROBLEMS_KEPT - len(tally.problems)]
        trials = [
            (_content_hash(record, self._outcome(record)), record) for record in batch if isinstance(record, Trial)
        ]
        stored = {row["hash"] for row in tables.select(self._database, "ingested", "hash", dict(trials))}
        failures, passes = [], []
        for content, trial in trials:
            outcome = self._outcome(trial)
            setattr(tally, outcome, getattr(tally, outcome) + 1)
            if content in stored or content in self._rows:
                tally.already_ingested += 1
                continue
            trial = _with_storable_names(trial)
            if outcome == "failures":
                if trial.id in self._registry.evidence or trial.id in self._waiting:  # Another night, the same ids.
                    trial = replace(trial, id=f"{trial.id}~{content[:8]}")
                tally.new_failures += 1
                if labels := trial.tags or getattr(trial, "labels", ()):
                    self._book.add_named(trial, labels, self._step)
                else:
                    failures.append(trial)
                    self._waiting[trial.id] = (
                        replace(trial, trace=None, output=None, expected=None) if self._is_offline else trial
                    )
            elif outcome == "passes":
                passes.append(trial)
            failure = trial.id if outcome == "failures" else None
            self._rows[content] = (content, self._step, trial.scenario, trial.candidate, outcome, failure)
        self._book.add([], self._step, passes)
        if self._is_offline:
            self._book.prepare(failures)

    def _outcome(self, trial: Trial) -> str:
        return "outages" if trial.score is None else "failures" if trial.score < self._pass_mark else "passes"

    def _flush(self) -> None:
        if not self._rows:
            return
        self._book.apply_edits(None)
        self._book.add(list(self._waiting.values()), self._step)
        self._book.settle()
        with self._database.transaction():
            self._book.save()
            tables.put(self._database, "ingested", list(self._rows.values()))
        self._rows, self._waiting = {}, {}

    def _follow_life_cycles(self) -> None:
        """A scenario that was run again is an observation of each pattern that it showed before."""
        if self._step == 1:
            return
        registry, step = self._registry, self._step
        shown: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # By scenario and candidate.
        for scenario, candidate, failure in tables.ingested_runs(self._database, step):
            shown[scenario][candidate].update(registry.patterns_of(failure))
        members = registry.members()
        for pattern, failures in members.items():
            before = registry.scenarios(failure for failure in failures if registry.evidence[failure].step < step)
            for scenario in sorted(before & shown.keys()):
                for candidate, patterns in shown[scenario].items():
                    self._book.observe(pattern, step, scenario, candidate, pattern in patterns)
        self._book.save()

        shares = observed_shares(self._database, registry)
        runs = {scenario: (last, passed) for scenario, last, passed in tables.ingested_scenarios(self._database)}
        for pattern, failures in members.items():
            evidence = (registry.evidence[failure] for failure in failures)
            failing = {each.scenario for each in evidence if each.step >= runs.get(each.scenario, (0,))[0]}
            recent = list(shares[pattern].values())[-_STUCK_AFTER:]
            found = status(
                failing=bool(failing) or not failures,
                relapsed=any(runs[scenario][1] is not None for scenario in failing & runs.keys()),
                cured=0,
                resisted=len(recent) == _STUCK_AFTER and min(recent) >= _PERSISTING,
            )
            self._book.set_status(pattern, step, found)


def _batches(records: Iterable[Trial | Unreadable], size: int) -> Iterator[list[Trial | Unreadable]]:
    stream = iter(records)
    while batch := list(islice(stream, size)):
        yield batch


def _content_hash(trial: Trial, outcome: str) -> str:
    # A reader suffixes an id that its input repeats, which depends on the other files that came with it.
    name = _REPEAT_SUFFIX.sub("", trial.id)
    content = [trial.scenario, trial.candidate, trial.score, trial.input, trial.feedback, trial.trace]
    # Format 1 did not hash the output, so it counts only where nothing else tells two nights' records apart.
    if not trial.feedback and trial.trace is None and trial.output is not None:
        content.append(repr(trial.output))
    return digest([name, outcome, *content, *trial.tags], 24)


def _with_storable_names(trial: Trial) -> Trial:
    if storable(names := f"{trial.id} {trial.scenario} {trial.candidate}") == names:
        return trial
    safe_id = storable(trial.id)
    return replace(trial, id=safe_id, scenario=storable(trial.scenario), candidate=storable(trial.candidate))
