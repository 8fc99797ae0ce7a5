"""Turns a stream of recorded runs into patterns. Each ingest that brings something new is one step."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from curricle.core.records import Model, Trial, Unreadable, digest
from curricle.patterns.book import PatternBook
from curricle.patterns.life_cycle import status
from curricle.patterns.storage import observed_shares
from curricle.store import patterns as tables
from curricle.store.database import Database, storable
from curricle.store.journal import StoredJournal

_READ_AT_ONCE = 200
_GROUPED_AT_ONCE = 2000
_TRACES_HELD = 32  # Only those that a model is to read.
_ROWS_HELD = 50_000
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
        self._journal = StoredJournal(database, max_usd)
        self._book = PatternBook(database, self._journal, embedder=embedder, model=model)
        self._book.apply_edits(None)
        self._registry = self._book.registry
        self._step = (database.meta("ingests") or 0) + 1
        self._book.reach(self._step)
        self._tally = Tally()
        self._rows: dict[str, tuple[object, ...]] = {}
        self._waiting: dict[str, Trial] = {}
        self._met: Counter[str] = Counter()
        """How often this ingest has met each record, by its hash."""

    def run(
        self, records: Iterable[Trial | Unreadable], progress: Callable[[Tally], None] | None = None, files: str = ""
    ) -> Tally:
        """`files` is a digest of where the records are and when they were written, if that is known."""
        tally, known = self._tally, len(self._registry.live())
        stream = iter(records)
        while batch := list(islice(stream, _READ_AT_ONCE)):
            self._take(batch)
            traces = sum(trial.trace is not None for trial in self._waiting.values())
            if len(self._waiting) >= _GROUPED_AT_ONCE or traces >= _TRACES_HELD or len(self._rows) >= _ROWS_HELD:
                self._flush()
            if progress:
                progress(tally)
        self._flush()
        with self._database.transaction():
            if files not in (read_before := self._database.meta("ingested_files") or []):
                self._add_recurrences()
                self._database.set_meta("ingested_files", [*read_before, files] if files else read_before)
            if tables.has_ingested(self._database, self._step):
                self._follow_life_cycles()
                self._book.save()
                self._database.set_meta("ingests", self._step)
        tally.new_patterns = len(self._registry.live()) - known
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
            self._met[content] += 1
            if content in stored or content in self._rows:
                tally.already_ingested += 1
                continue
            trial = _with_storable_names(trial)
            if outcome == "failures":
                if trial.id in self._registry.evidence or trial.id in self._waiting:  # A later run may reuse an id.
                    trial = replace(trial, id=f"{trial.id}~{content[:8]}")
                tally.new_failures += 1
                if trial.tags:
                    self._book.add_named(trial, trial.tags, self._step)
                else:
                    failures.append(trial)
                    self._waiting[trial.id] = trial
            elif outcome == "passes":
                passes.append(trial)
            failure = trial.id if outcome == "failures" else None
            self._rows[content] = (content, self._step, trial.scenario, trial.candidate, outcome, failure)
        self._book.add([], self._step, passes)
        self._waiting |= {trial.id: trial for trial in self._book.prepare(failures)}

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

    def _add_recurrences(self) -> None:
        """Count a record that equals an older one as a new occurrence, unless the old files were only read again.

        They were read again if this ingest has all of a scenario's latest records. Then a record is new only if it
        has more copies than before, as when a folder gains a run with the same results as an earlier one.
        """
        database, step, met = self._database, self._step, self._met
        known = [row for row in tables.select(database, "ingested", "hash", met) if row["outcome"] != "outages"]
        latest: dict[str, set[str]] = defaultdict(set)
        for scenario, content in tables.latest_ingested(database, before=step):
            latest[scenario].add(content)
        changed = {row["scenario"] for row in known if row["hash"] not in latest[row["scenario"]]}
        moved_on = {scenario for scenario in changed if not met.keys() >= latest[scenario]}
        copies = database.meta("ingested_copies") or {}
        again = []
        for row in (row for row in known if row["step"] < step):
            content, scenario = row["hash"], row["scenario"]
            if scenario in moved_on or (content not in latest[scenario] and met[content] > copies.get(content, 1)):
                if failure := row["failure"]:
                    row["failure"] = f"{_REPEAT_SUFFIX.sub('', failure)}~{digest([content, step], 8)}"
                    self._book.repeat(failure, row["failure"], step)
                    self._tally.new_failures += 1
                again.append(list({**row, "step": step}.values()))
        self._tally.already_ingested -= len(again)
        tables.put(database, "ingested", again)
        most = {content: max(times, copies.get(content, 1)) for content, times in met.items() if times > 1}
        database.set_meta("ingested_copies", copies | most)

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
            has_been_resolved = registry.patterns[pattern].status in ("resolved", "regressed")
            found = status(
                failing=bool(failing) or not failures,
                relapsed=sum(runs[scenario][1] is not None for scenario in failing & runs.keys()),
                cured=0 if has_been_resolved else len(registry.scenarios(failures) - failing),
                resisted=len(recent) == _STUCK_AFTER and min(recent) >= _PERSISTING,
            )
            self._book.set_status(pattern, step, found)


def _content_hash(trial: Trial, outcome: str) -> str:
    # A reader suffixes an id that its input repeats, which depends on the other files that came with it.
    name = _REPEAT_SUFFIX.sub("", trial.id)
    content = [trial.scenario, trial.candidate, trial.score, trial.input, trial.feedback, trial.trace]
    # Format 1 did not hash the output, so it counts only where nothing else tells two runs' records apart.
    if not trial.feedback and trial.trace is None and trial.output is not None:
        content.append(repr(trial.output))
    return digest([name, outcome, *content, *trial.tags], 24)


def _with_storable_names(trial: Trial) -> Trial:
    if storable(names := f"{trial.id} {trial.scenario} {trial.candidate}") == names:
        return trial
    return replace(trial, id=storable(trial.id), scenario=storable(trial.scenario), candidate=storable(trial.candidate))
