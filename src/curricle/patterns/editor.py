"""Checks a person's edit against the registry, and stores it. This is safe beside a run that is being written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Rating, digest
from curricle.patterns.registry import pattern_id
from curricle.patterns.storage import load_registry, load_symptoms, saved_step
from curricle.patterns.symptoms import Symptoms
from curricle.store import patterns as tables
from curricle.store.database import Database

_LONGEST_LABEL = 200


class PatternEditor:
    """Makes one edit. Patterns are named by id or prefix, and each method returns the ids of those it affected."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = load_registry(database)

    def register(self, label: str, description: str = "") -> list[str]:
        label = _checked_label(label)
        if same := [pattern.id for pattern in self._registry.live() if pattern.label.casefold() == label.casefold()]:
            return same[:1]
        self._add("register", [], id=(new := self._new_id(label)), label=label, description=description)
        return [new]

    def rename(self, pattern: str, label: str, description: str | None = None) -> list[str]:
        return self._add("rename", self._find([pattern]), label=_checked_label(label), description=description)

    def mute(self, patterns: Sequence[str], muted: bool = True) -> list[str]:
        return self._add("mute", self._find(patterns), muted=muted)

    def rate(self, pattern: str, rating: Rating | None) -> list[str]:
        fields = asdict(rating) if rating else None
        for axis, value in (fields or {}).items():
            if axis != "reason" and not 0 <= value <= 1:
                raise InputError(f"--{axis.replace('_', '-')} is {value:g}. Give a number from 0 to 1.")
        return self._add("rate", self._find([pattern]), rating=fields)

    def decide(self, action: str, pattern: str | None = None, reason: str = "") -> list[str]:
        if action not in ("draw", "pull"):
            raise InputError(f"There is no action {action!r}. Choose draw or pull.")
        if action == "draw" and pattern is not None:
            raise InputError("A draw runs unseen scenarios, so it takes no pattern. Leave it out, or choose pull.")
        found = self._find([] if pattern is None else [pattern])
        if found and self._registry.patterns[found[0]].muted:
            raise InputError(f"{found[0]} is muted. First run: curricle patterns mute --undo {found[0]}")
        if found and not self._registry.members()[found[0]]:
            raise InputError(f"{found[0]} has no scenario to run. Give it one with `curricle patterns tag`.")
        return self._add("decide", found, action=action, reason=reason)

    def merge(self, patterns: Sequence[str]) -> list[str]:
        if len(found := self._find(patterns)) < 2:
            raise InputError("Merging takes two or more different patterns. The first is the one that stays.")
        return self._add("merge", found)[:1]

    def split(
        self, pattern: str, failures: Sequence[str] = (), scenarios: Sequence[str] = (), label: str | None = None
    ) -> list[str]:
        """With no failures or scenarios given, split where the failures differ most."""
        (source,) = self._find([pattern])
        members, evidence = self._registry.members()[source], self._registry.evidence
        chosen = {self._failure(failure) for failure in failures}
        if strays := sorted(chosen.difference(members)) + sorted(set(scenarios) - self._registry.scenarios(members)):
            raise InputError(f"{strays[0]!r} is not part of {source}. `curricle patterns show {source}` lists what is.")
        chosen.update(failure for failure in members if evidence[failure].scenario in scenarios)
        symptoms = load_symptoms(self._database, members)
        chosen = chosen or _odd_half(symptoms)
        if not chosen:
            raise InputError(f"The failures of {source} are all alike. Choose some with --failure or --scenario.")
        if len(chosen) == len(members):
            raise InputError(f"That would leave {source} empty. Choose fewer failures, or rename it.")
        name = {"label": label or "", "description": "", "claim": ""}
        if label is None:
            moved = [each for failure, each in symptoms.items() if failure in chosen]
            name = _name(moved or [Symptoms(("Split by hand",))], {known.label for known in self._registry.live()})
        name["label"] = _checked_label(name["label"])
        new = self._new_id(name["label"])
        self._add("split", [source], id=new, failures=sorted(chosen), **name)
        return [source, new]

    def tag(
        self,
        patterns: Sequence[str],
        failures: Sequence[str] = (),
        scenarios: Sequence[str] = (),
        *,
        candidate: str | None = None,
        cause: str = "",
        replace: bool = False,
    ) -> list[str]:
        """A scenario stands for its recorded failures. If it has none, the tag itself becomes the evidence."""
        if not failures and not scenarios:
            raise InputError("Say what to tag, with --failure or --scenario.")
        found, evidence = self._find(patterns), self._registry.evidence
        chosen = {f: (evidence[f].scenario, evidence[f].candidate) for f in map(self._failure, failures)}
        for scenario in scenarios:
            recorded = {
                failure: (scenario, each.candidate)
                for failure, each in evidence.items()
                if each.scenario == scenario and each.candidate.startswith(candidate or "")
            }
            if not recorded:
                self._check_scenario(scenario)
            chosen |= recorded or {f"manual-{digest([scenario, candidate], 10)}": (scenario, candidate or "")}
        return self._add("tag", found, failures=chosen, cause=cause, replace=replace)

    def _check_scenario(self, scenario: str) -> None:
        if not tables.has_scenario(self._database, scenario.encode("utf-8", "replace").decode()):
            kind = "training scenario" if self._database.kind == "search" else "scenario"
            raise InputError(f"This run has no {kind} {scenario!r}. Check its spelling.")

    def _failure(self, prefix: str) -> str:
        if prefix in self._registry.evidence:
            return prefix
        matches = [failure for failure in self._registry.evidence if prefix and failure.startswith(prefix)]
        if len(matches) != 1:
            problem = f"{len(matches)} failures' ids start" if matches else "No failure's id starts"
            raise InputError(f"{problem} with {prefix!r}. `curricle patterns show` gives the whole ids.")
        return matches[0]

    def _find(self, prefixes: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._registry.find(prefix).id for prefix in prefixes))

    def _new_id(self, label: str) -> str:
        return pattern_id("manual", label, self._registry.last_edit)

    def _add(self, kind: str, patterns: list[str], **data: Any) -> list[str]:
        self._database.add_edit(kind, {"patterns": patterns, "step": saved_step(self._database), **data})
        return patterns


def _checked_label(label: str) -> str:
    label = " ".join(label.split())
    if not 0 < len(label) <= _LONGEST_LABEL:
        raise InputError(f"A label has 1 to {_LONGEST_LABEL} characters, not {len(label)}. More goes in --description.")
    return label


def _odd_half(symptoms: dict[str, Symptoms]) -> set[str]:
    """The smaller of the two halves into which these failures fall most naturally."""
    from curricle.llm.embedders import load_embedder
    from curricle.patterns.clustering import bisect
    from curricle.patterns.features import Features, Observed, Passes
    from curricle.patterns.sample import Sample

    counts, sample = dict(sorted(Counter(symptoms.values()).items())), Sample()
    if len(counts) < 2:
        return set()
    sample.embed(counts, load_embedder())
    _, rows = Features.fit([Observed(each, times, ()) for each, times in counts.items()], Passes(), sample.vectors)
    is_odd = dict(zip(counts, bisect(rows), strict=True))
    return {failure for failure, each in symptoms.items() if is_odd[each]}


def _name(symptoms: Sequence[Symptoms], taken: set[str]) -> dict[str, str]:
    from curricle.patterns.features import Features, Observed, Passes
    from curricle.patterns.labels import name_group

    members = [Observed(each, times, ()) for each, times in Counter(symptoms).most_common()]
    return name_group(members, Features({}, {}), Passes(), taken)._asdict()
