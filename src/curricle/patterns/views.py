"""The registry as JSON values, for commands and reports. People's edits show at once, taken up by the run or not."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from curricle.core.records import Rating
from curricle.core.wording import counted
from curricle.patterns.life_cycle import activity
from curricle.patterns.registry import Registry
from curricle.patterns.storage import load_registry, load_symptoms, observed_shares, rating_from_json
from curricle.patterns.symptoms import bears_out
from curricle.patterns.vocabulary import MIXED, REWORDED
from curricle.store import patterns as tables
from curricle.store.database import Database

Json = dict[str, Any]

_ALL_CHECKED = 10_000  # In a larger registry, labels are checked against an even sample.
_SAMPLED = 2000
_CHECKED_PER_PATTERN = 100


class PatternViews:
    """Use it inside `database.transaction(writes=False)` for one consistent view of a run that is being written."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._outline = load_registry(database, all_evidence=False)

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self._database)

    @cached_property
    def members(self) -> dict[str, list[str]]:
        return self.registry.members()

    def find(self, prefix: str) -> str:
        return self._outline.find(prefix).id

    def ids(self) -> list[str]:
        return [pattern.id for pattern in self._outline.live()]

    def summaries(self) -> list[Json]:
        """Every live pattern, the most widespread first."""
        rows = [self.summary(pattern) for pattern in self.ids()]
        return sorted(rows, key=lambda row: (-row["scenarios"], -row["failures"], row["label"]))

    def summary(self, pattern: str) -> Json:
        found, (failures, scenarios) = self._outline.patterns[pattern], self._members[pattern]
        latest = self._latest_ratings.get(pattern, {})
        manual = found.manual_rating and {**_rating(found.manual_rating), "judge": "manual"}
        label, description = self._checked_names[pattern]
        return {
            "id": found.id,
            "label": label,
            "description": description,
            "status": found.status,
            "muted": found.muted,
            "created": found.created,
            "failures": len(failures),
            "scenarios": len(set(scenarios)),
            "activity": activity(self._shares[pattern].values()),
            "rating": manual or (latest.get("rating") and {**latest["rating"], "judge": latest["judge"]}),
            "probability": self._chances.get(pattern),
            "pulls": self._pull_counts[pattern],
            "merged": self._aliases[pattern][1:],
        }

    def detail(self, pattern: str, examples: int | None = None) -> Json:
        """The summary, with every record and the latest `examples` failures, first those that bear the label out."""
        latest = self._by_age(self.members[pattern], latest_first=True)
        latest = list(dict.fromkeys([*self.bearing_out(pattern, latest), *latest]))
        together = [
            {"id": other, "label": self._checked_names[other][0], "scenarios": pair["scenarios"]}
            for pair in self.together()
            if pattern in pair["patterns"]
            for other in pair["patterns"]
            if other != pattern
        ]
        return {
            **self.summary(pattern),
            "evidence": self.failures(latest[:examples], texts=True),
            "together": together,
            **self.records([pattern]),
        }

    def bearing_out(self, pattern: str, failures: Sequence[str]) -> list[str]:
        """Those of the failures of which the label is true. A label from a person or a model is taken on trust."""
        if not (claim := self._outline.patterns[pattern].claim):
            return list(failures)
        symptoms = load_symptoms(self._database, failures)
        holds = {each: bears_out(each, claim) for each in set(symptoms.values())}
        return [failure for failure in failures if failure in symptoms and holds[symptoms[failure]]]

    def task_shares(self, line: Sequence[str], failure_rate: float | None = None) -> dict[str | None, float]:
        """Estimates the share of all tasks that a candidate fails by each pattern, and under None by none seen so far.

        `line` is the candidate's ancestry, from the seed to itself. Training scenarios are chosen for failing and
        then patched, so they understate how much fails: `failure_rate` should come from tasks held out. It is divided
        as the line's latest training runs failed, with one more failure for patterns that only seem cured and one
        for causes not met yet.
        """
        depth = {candidate: place for place, candidate in enumerate(line)}
        runs = sorted(
            (run for run in tables.training_runs(self._database) if run[0] in depth), key=lambda r: depth[r[0]]
        )
        latest, main = {scenario: slot for _, scenario, slot in runs}, self.registry.patterns_of
        now = Counter(pattern for slot in latest.values() for pattern in main(slot)[:1])
        ever = Counter(pattern for _, pattern in {(s, p) for _, s, slot in runs for p in main(slot)[:1]})
        weights: dict[str | None, float] = {name: now[name] + ever[name] / (ever.total() or 1) for name in self.ids()}
        weights[None] = 1.0
        rate = (now.total() + 1) / (len(latest) + 2) if failure_rate is None else failure_rate
        total = sum(weights.values())
        return {pattern: rate * weight / total for pattern, weight in weights.items()}

    def failures(self, ids: Sequence[str], *, texts: bool = False) -> list[Json]:
        columns = ["score", "cause", "judge", *(["input", "feedback"] if texts else [])]
        stored = {row["id"]: row for row in tables.select(self._database, "failures", "id", ids, ["id", *columns])}
        by_hand = {"score": None, "cause": "", "judge": "manual", "input": "", "feedback": ""}
        return [
            {
                "id": failure,
                **self.registry.evidence[failure]._asdict(),
                "patterns": self.registry.patterns_of(failure),
                **{column: stored.get(failure, by_hand)[column] for column in columns},
                **({"cause": self.registry.causes[failure]} if failure in self.registry.causes else {}),
            }
            for failure in ids
        ]

    def scenarios(self, pattern: str) -> list[Json]:
        """Each scenario that has shown the pattern, and whether it did when last run."""
        shown = defaultdict(list)
        for evidence in (self.registry.evidence[failure] for failure in self.members[pattern]):
            shown[evidence.scenario].append(evidence)
        cleared: dict[str, int] = {}
        for row in self._rows("pattern_observations", [pattern]):
            if not row["failed"]:
                cleared[row["scenario"]] = row["step"]
        return [
            {
                "scenario": scenario,
                "failures": len(found),
                "candidates": sorted({evidence.candidate for evidence in found} - {""}),
                "last_step": (last := max(evidence.step for evidence in found)),
                "failing": cleared.get(scenario, -1) <= last,
            }
            for scenario, found in sorted(shown.items(), key=lambda entry: (-len(entry[1]), entry[0]))
        ]

    def pulls(self, patterns: Iterable[str]) -> list[Json]:
        return [{**row, "scenarios": json.loads(row["scenarios"])} for row in self._rows("pattern_pulls", patterns)]

    def records(self, patterns: Sequence[str]) -> Json:
        """Observations, ratings, pulls and changes of status, oldest first."""
        ratings = [_rated(row) for row in self._rows("pattern_ratings", patterns)]
        for _, kind, data in self._database.edits():
            if kind == "rate" and data["rating"] and data["patterns"][0] in self.registry.patterns:
                pattern = self._outline.resolve(data["patterns"][0]).id
                rating = {"rating": _rating(Rating(**data["rating"])), "judge": "manual", "probability": None}
                ratings += [{"pattern": pattern, "step": data["step"], **rating}] if pattern in patterns else []
        return {
            "observations": [{**r, "failed": bool(r["failed"])} for r in self._rows("pattern_observations", patterns)],
            "ratings": sorted(ratings, key=lambda row: row["step"]),
            "history": self.pulls(patterns),
            "statuses": self._rows("pattern_statuses", patterns),
        }

    def together(self) -> list[Json]:
        pairs = sorted(self.registry.together().items(), key=lambda entry: (-entry[1], entry[0]))
        return [{"patterns": list(pair), "scenarios": scenarios} for pair, scenarios in pairs]

    def export(self) -> Json:
        return {
            "patterns": self.summaries(),
            "failures": self.failures(self._by_age(self.registry.evidence)),
            "together": self.together(),
            **self.records(self.ids()),
        }

    def _by_age(self, failures: Iterable[str], *, latest_first: bool = False) -> list[str]:
        """Within a step, shorter ids come first, which puts numbers in order."""
        evidence, sign = self.registry.evidence, -1 if latest_first else 1
        return sorted(failures, key=lambda failure: (sign * evidence[failure].step, len(failure), failure))

    def _rows(self, table: tables.Table, patterns: Iterable[str]) -> list[Json]:
        """The patterns' rows by step, with those of the patterns merged into them."""
        live = {alias: pattern for pattern in patterns for alias in self._aliases[pattern]}
        rows = tables.select(self._database, table, "pattern", live)
        return [{**row, "pattern": live[row["pattern"]]} for row in sorted(rows, key=lambda row: row["step"])]

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """Each live pattern's id, then the ids that were merged into it, oldest first."""
        aliases = {pattern: [pattern] for pattern in self.ids()}
        for pattern in self._outline.patterns.values():
            if pattern.merged_into:
                aliases[self._outline.resolve(pattern.id).id].append(pattern.id)
        return aliases

    @cached_property
    def _members(self) -> dict[str, tuple[list[str], list[str]]]:
        """Each live pattern's failures and their scenarios, over the outline's evidence and the rest."""
        outline = self._outline
        members = {
            pattern: (failures, [outline.evidence[failure].scenario for failure in failures])
            for pattern, failures in outline.members().items()
        }
        for tags, failures, scenarios in tables.evidence_by_tags(self._database, but=outline.evidence):
            for pattern in outline.resolved(tags):
                members[pattern][0].extend(failures)
                members[pattern][1].extend(scenarios)
        return members

    @cached_property
    def _checked_names(self) -> dict[str, tuple[str, str]]:
        """Labels and descriptions, with the count of the failures that bear them out now."""
        total = sum(len(failures) for failures, _ in self._members.values())
        stride = 1 if total <= _ALL_CHECKED else total // _SAMPLED
        names = {}
        for pattern in self._outline.live():
            names[pattern.id] = pattern.label, pattern.description
            if pattern.claim and (failures := self._members[pattern.id][0]):
                checked = failures[:: min(stride, 1 + len(failures) // _CHECKED_PER_PATTERN)]
                holding = len(self.bearing_out(pattern.id, checked))
                count = f"True of {holding:,} of the {counted(len(checked), 'failure')} checked."
                label = _with_count(pattern.label, holding, len(checked), len(failures))
                names[pattern.id] = label, f"{count} {pattern.description}".strip()
        return names

    @cached_property
    def _chances(self) -> dict[str, float]:
        """Of being pulled, as of the latest step that rated any. They add up to one over the patterns not muted."""
        rows = [row for row in tables.latest_ratings(self._database) if row["probability"] is not None]
        chances: dict[str, float] = defaultdict(float)
        for row in rows:
            pattern = self._outline.resolve(row["pattern"])
            chances[pattern.id] += row["probability"] if row["step"] == rows[-1]["step"] and not pattern.muted else 0
        return {pattern: chance / (sum(chances.values()) or 1) for pattern, chance in chances.items()}

    @cached_property
    def _shares(self) -> dict[str, dict[int, float]]:
        return observed_shares(self._database, self._outline)

    @cached_property
    def _pull_counts(self) -> Counter[str]:
        rows = tables.pulled_steps(self._database)
        return Counter(self._outline.resolve(row["pattern"]).id for row in rows)

    @cached_property
    def _latest_ratings(self) -> dict[str, Json]:
        rows = tables.latest_ratings(self._database)
        return {self._outline.resolve(row["pattern"]).id: _rated(dict(row)) for row in rows}


def _rated(row: Json) -> Json:
    rating = rating_from_json(row["rating"])
    return {**row, "rating": rating and _rating(rating)}


def _rating(rating: Rating) -> Json:
    return {**asdict(rating), "priority": rating.priority}


def _with_count(label: str, holding: int, checked: int, size: int) -> str:
    """The label as it is shown, once `checked` of the group's `size` failures have been held against its claim."""
    if holding == checked:
        return label
    if 2 * holding <= checked and not label.startswith((MIXED, REWORDED)):
        label = f"{MIXED}, such as: {label}"
    return f"{label} ({holding:,} of {checked:,}{'' if checked == size else ' checked'})"
