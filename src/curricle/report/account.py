"""Where a run stands, read from its events."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import networkx as nx

from curricle.core.records import SEED, Event
from curricle.curriculum.candidates import Ruling, best_so_far, measured_validation, rulings
from curricle.evaluation.gate.intervals import mean_interval
from curricle.store import summaries
from curricle.store.database import Database
from curricle.store.events import read_events

_AFTER_THE_END = ("paused", "test", "items", "pinned")
NO_PATCH = ("the optimizer offered no patch", "it changed nothing", "no usable patch")

State = Literal["running", "waiting", "paused", "interrupted", "finished", "ingested"]


@dataclass(frozen=True)
class Estimate:
    """A score in [0, 1], with its 95% interval if the run recorded one."""

    mean: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Estimate:
        return cls(figures["mean"], figures.get("low"), figures.get("high"))


@dataclass(frozen=True)
class Test:
    candidate: str
    seed: Estimate
    best: Estimate
    gain: Estimate
    tasks: int
    scored: int

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Test:
        seed, best, gain = (Estimate.of(data[name]) for name in ("seed", "best", "gain"))
        return cls(data["candidate"], seed, best, gain, data["tasks"], data["scored"])


@dataclass(frozen=True)
class Totals:
    """What an experiment keeps of a run's account. Its diagnostics are ratios of these."""

    rollouts: int
    usd: float
    patches: int
    scenarios: int
    failures: int
    patched_failures: int
    converted: int
    pulls: int
    unresolved_at_pulls: int
    draws: int
    unresolved_at_draws: int
    curve: list[tuple[int, float]]


class Account:
    """Build it inside `database.transaction(writes=False)`. It does not use the database afterwards."""

    def __init__(self, database: Database) -> None:
        self.is_ingest = database.kind == "ingest"
        self.events = list(read_events(database))
        self.edits = database.edits()
        self.settings: dict[str, Any] = database.meta("settings") or {}
        self.method: str | None = database.meta("optimizer") or self.settings.get("method")
        self.limits: dict[str, Any] = database.meta("limits") or {}
        self.sizes = summaries.split_sizes(database)
        self.candidates = summaries.candidates(database)
        self.test_is_held_out = summaries.is_test_held_out(database)
        self.last_written = summaries.last_written(database)
        self._tested = summaries.tested(database)
        self._has_writer = database.has_writer()
        self.validation = self._read_validation(database)
        """Measured scores, where a candidate has one."""

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    @property
    def step(self) -> int:
        return max((event.step for event in self.events), default=0)

    @cached_property
    def ending(self) -> Event | None:
        """The end of the search, unless it has been taken further since."""
        last = next((event for event in reversed(self.events) if event.kind not in _AFTER_THE_END), None)
        return last if last and last.kind == "finished" and last.step == self.step else None

    @property
    def state(self) -> State:
        if self._has_writer:
            return "running"
        if self.is_ingest:
            return "ingested"
        if self.events and self.events[-1].kind in ("paused", "waiting"):
            return "paused" if self.events[-1].kind == "paused" else "waiting"
        return "finished" if self.ending and not (self._tested and self.awaits_test) else "interrupted"

    @property
    def state_reason(self) -> str:
        if self.is_ingest:
            return "Results are being read in." if self._has_writer else "Recorded runs, grouped by how they failed."
        if self.state == "paused":
            return str(self.events[-1].data["reason"])
        if self.state == "waiting" and self.events[-1].data["for_patch"]:
            return "A brief is open, and the search is waiting for an edit."
        if self.state == "waiting":
            return "No brief is open. Ask for the next one, or finish the search."
        if self.state == "interrupted":
            return "Nothing is writing to this run, and it has not ended. The command that began it carries it on."
        if self.ending is None:
            return f"At step {self.step:,}."
        return f"{self.ending.data['reason']}{' The test is under way.' * (self._has_writer and self.awaits_test)}"

    @cached_property
    def best(self) -> str:
        """The winner, or before the end the candidate that would win now."""
        return best_so_far(self.events)

    @cached_property
    def tree(self) -> nx.DiGraph:
        """An edge from each parent to its child. A candidate that was entered with no parent hangs from the seed."""
        tree = nx.DiGraph((one.parent or SEED, name) for name, one in self.candidates.items() if name != SEED)
        tree.add_node(SEED)
        return tree

    @cached_property
    def line(self) -> list[str]:
        """From the seed to the best."""
        return list(nx.shortest_path(self.tree, SEED, self.best))

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The search's latest estimate for each candidate that has led. It is a prediction, and no measurement."""
        latest: dict[str, Estimate] = {}
        for event in self.of_kind("standing", "finished"):
            figures = event.data.get("estimates", {event.data["best"]: event.data})
            latest |= {name: Estimate.of(one) for name, one in figures.items()}
        return latest

    @property
    def estimated_gain(self) -> Estimate | None:
        """The best's over the seed."""
        if not {SEED, self.best} <= self.estimates.keys():
            return None
        gain = self.of_kind("standing", "finished")[-1].data.get("gain")
        return Estimate.of(gain) if gain else Estimate(self.estimates[self.best].mean - self.estimates[SEED].mean)

    def _read_validation(self, database: Database) -> dict[str, Estimate]:
        """A run that recorded no measured scores gets the means of the tasks that the seed and the best have run."""
        if measured := measured_validation(self.events):
            return {name: Estimate.of(figures) for name, figures in measured.items()}
        names = {SEED, self.best}
        shared = [runs for runs in summaries.scores(database, "validation").values() if names <= runs.keys()]
        return {name: Estimate(*mean_interval([fmean(runs[name]) for runs in shared])) for name in names if shared}

    @property
    def curve(self) -> list[tuple[int, Estimate]]:
        """Rollouts spent, and the best candidate's estimate at that time."""
        curve = []
        for event in self.of_kind("standing", "finished"):
            if figures := event.data if event.kind == "standing" else event.data["estimates"].get(event.data["best"]):
                curve.append((event.rollouts, Estimate.of(figures)))
        return curve

    @cached_property
    def tests(self) -> list[Test]:
        return [Test.of(event.data) for event in self.of_kind("test")]

    @property
    def test(self) -> Test | None:
        """The test of today's best. A run that was taken further may have tested only an earlier winner."""
        standing = (test for test in reversed(self.tests) if test.candidate in self._tested)
        return next((test for test in standing if test.candidate == self.best), None)

    @property
    def awaits_test(self) -> bool:
        return bool(self.sizes.get("test")) and self.test is None

    @cached_property
    def verdicts(self) -> list[Event]:
        return self.of_kind("verdict")

    @property
    def patches(self) -> int:
        """Those that were judged."""
        return sum(not verdict.data["reason"].startswith(NO_PATCH) for verdict in self.verdicts)

    @property
    def declined(self) -> list[Event]:
        """The verdicts on briefs that got no patch, where the writer said why."""
        return [one for one in self.verdicts if one.data.get("note") and one.data["reason"].startswith(NO_PATCH)]

    @cached_property
    def rulings(self) -> dict[str, Ruling]:
        return rulings(self.events)

    @property
    def accepted(self) -> int:
        return sum(ruling.verdict == "accepted" for ruling in self.rulings.values())

    @property
    def totals(self) -> Totals:
        batches, steps = ([event.data for event in self.of_kind(kind)] for kind in ("batch", "step"))
        pulls, draws = ([step["unresolved"] for step in steps if step["action"] == kind] for kind in ("pull", "draw"))
        return Totals(
            rollouts=max((event.rollouts for event in self.events), default=0),
            usd=max((event.usd for event in self.events), default=0.0),
            patches=len(self.verdicts),
            scenarios=sum(len(batch["scenarios"]) for batch in batches),
            failures=sum(batch["failures"] for batch in batches),
            patched_failures=sum(verdict.data["failures"] for verdict in self.verdicts),
            converted=sum(verdict.data["converted"] for verdict in self.verdicts),
            pulls=len(pulls),
            unresolved_at_pulls=sum(pulls),
            draws=len(draws),
            unresolved_at_draws=sum(draws),
            curve=[(event.rollouts, event.data["mean"]) for event in self.of_kind("standing")],
        )

    @property
    def pass_mark(self) -> float:
        if raised := self.of_kind("pass_mark"):
            return float(raised[-1].data["mark"])
        mark, (low, high) = self.settings.get("pass_mark"), self.score_range
        return 0.5 if mark is None else float(mark - low) / (high - low)

    @property
    def score_range(self) -> tuple[float, float]:
        low, high = self.settings.get("score_range", (0.0, 1.0))
        return low, high
