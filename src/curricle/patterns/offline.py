"""The offline extractor: groups failures as they arrive, with no language model and no set number of patterns.

A bounded sample of the failures is clustered whenever it has grown by a fixed share. In between, a failure joins
its nearest neighbour or starts a pattern. So the cost of one does not grow with the number before it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from curricle.core.records import digest
from curricle.llm.embedders import Embedder, Vectors
from curricle.patterns.clustering import Floats, cluster, part_distinct_messages
from curricle.patterns.features import Features, Observed
from curricle.patterns.labels import is_telling, name_group
from curricle.patterns.registry import Pattern, Registry, pattern_id
from curricle.patterns.sample import Fit, Sample
from curricle.patterns.symptoms import Symptoms
from curricle.patterns.vocabulary import NO_CAUSE

MAX_EXEMPLARS = 1000
RARE = pattern_id("rare")
_GROWTH = 1.25
_ALWAYS_CLUSTERED = 40
_ARRIVALS_PER_FOUNDER = 400  # Among 2,000 new failures a pattern needs six, which keeps the list short.
_RELATED = 0.3
_TIGHT = 0.45
_MOST_PATTERNS = 3


class Neighbours:
    """Finds the exemplar nearest to a new failure, between one clustering and the next."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self.known: list[Symptoms] = []
        self.by_main_cause: dict[str, Symptoms] = {}
        self._rows = np.zeros((0, len(features.centre)), dtype=np.float32)

    def extend(self, new: Sequence[Symptoms], vectors: Mapping[str, Vectors]) -> None:
        start, end = len(self.known), len(self.known) + len(new)
        if end > len(self._rows):
            self._rows = np.pad(self._rows, ((0, 2 * end - len(self._rows)), (0, 0)))
        self._rows[start:end] = self.features.rows(new, vectors)
        self.known += new
        self.by_main_cause |= {cause: each for each in new for cause in self.features.causes(each)[:1]}

    def nearest_to_last(self, least: float) -> Symptoms | None:
        last = len(self.known) - 1
        similarity = (self._rows[:last] @ self._rows[last]).round(4)
        return self.known[similarity.argmax()] if last and similarity.max() >= least else None


class OfflineExtractor:
    def __init__(self, registry: Registry, sample: Sample, embedder: Embedder) -> None:
        self._registry = registry
        self._sample = sample
        self._embedder = embedder
        self._neighbours: Neighbours | None = None
        sample.use(embedder)

    def add(self, failures: Mapping[str, Symptoms], step: int) -> None:
        """Tag these failures, which are in the registry already. Loose ones from before may move."""
        sample, fit = self._sample, self._sample.fit
        novel = {each for each in failures.values() if each not in sample.exemplars}
        size = len(sample.exemplars) + len(novel)
        has_grown = fit is None or size > _GROWTH * fit.exemplars or sample.failures > _GROWTH * fit.failures
        if fit and not has_grown and not (novel and size <= _ALWAYS_CLUSTERED):
            sample.embed(failures.values(), self._embedder)
            self._neighbours = self._neighbours or Neighbours(fit.features)
            for failure, symptoms in failures.items():
                self._place(failure, symptoms, self._neighbours, step)
            return
        for failure, symptoms in failures.items():
            if symptoms in sample.exemplars:
                self._registry.tag(failure, self._tags(symptoms))
            sample.add(failure, symptoms, loose=True)
        self._cluster(step, least=1 + len(failures) // _ARRIVALS_PER_FOUNDER)
        if len(sample.exemplars) > MAX_EXEMPLARS:
            settle(self._registry, sample)

    def _place(self, failure: str, symptoms: Symptoms, neighbours: Neighbours, step: int) -> None:
        sample = self._sample
        if symptoms in sample.exemplars:
            tags = self._tags(symptoms)
        else:
            unindexed = list(islice(sample.exemplars, len(neighbours.known), None))
            sample.embed(unindexed, self._embedder)
            neighbours.extend([*unindexed, symptoms], sample.vectors)
            if nearest := neighbours.nearest_to_last(_TIGHT):
                home = self._tags(nearest)[0]
            else:
                home = (pattern := self._found(symptoms, step)).id
                self._name(pattern, [Observed(symptoms, 1, ())], neighbours.features)
            others = map(neighbours.by_main_cause.get, neighbours.features.causes(symptoms)[1:])
            tags = [home, *(self._tags(other)[0] for other in others if other)]
        self._registry.tag(failure, list(dict.fromkeys(tags))[:_MOST_PATTERNS])
        sample.add(failure, symptoms, loose=not any(self._registry.resolve(tag).edited for tag in tags))

    def _cluster(self, step: int, least: int) -> None:
        sample, registry = self._sample, self._registry
        keys = sorted(sample.exemplars)  # So that the order within one arrival does not matter.
        exemplars = [sample.exemplars[each] for each in keys]
        observed = [Observed(k, e.count, registry.scenarios(e.latest)) for k, e in zip(keys, exemplars, strict=True)]
        sample.embed(keys, self._embedder)
        features, rows = Features.fit(observed, sample.passes, sample.vectors)
        sample.fit, self._neighbours = Fit(features, min(len(keys), MAX_EXEMPLARS), sample.failures), None
        counts = np.array([each.count for each in observed], dtype=float)
        similarity = rows @ rows.T
        causes = [features.causes(each) for each in keys]
        part_distinct_messages(similarity, observed, causes)

        before = [self._tags(each) for each in keys]
        homes = {row: before[row][0] for row, exemplar in enumerate(exemplars) if not exemplar.loose}
        free, small = [], []
        for group in cluster(similarity, counts):
            if anchors := [row for row in group if row in homes]:
                for row in (row for row in group if row not in homes):
                    homes[row] = homes[anchors[similarity[row, anchors].argmax()]]
            elif counts[group].sum() < least:
                small += group
            else:
                free.append(group)
        for group, heir in zip(free, _heirs(free, before, counts, {*homes.values(), RARE}), strict=True):
            homes.update(dict.fromkeys(group, heir or self._found(keys[group[0]], step).id))
        placed = sorted(homes)
        for row in small:
            if placed and similarity[row, nearest := placed[similarity[row, placed].argmax()]] >= _RELATED:
                homes[row] = homes[nearest]
            else:
                homes[row] = registry.register(RARE, "Rare failures, unlike the rest", "", step).id
        self._move(keys, before, homes, causes)
        self._relabel(observed, homes, {homes[group[0]] for group in free}, similarity, features)
        unexplained = [each.id for each in registry.live() if each.label == NO_CAUSE and not each.edited]
        for pattern in unexplained[1:]:
            registry.merge(pattern, unexplained[0])

    def _move(
        self, keys: list[Symptoms], before: list[list[str]], homes: dict[int, str], causes: list[list[str]]
    ) -> None:
        """Tag the loose failures. A pattern that they all leave is merged into where most of them went."""
        registry, exemplars = self._registry, [self._sample.exemplars[each] for each in keys]
        leading = {found[0]: homes[row] for row, found in enumerate(causes) if found}
        departures: Counter[tuple[str, str]] = Counter()
        for row, exemplar in enumerate(exemplars):
            others = (leading[cause] for cause in causes[row][1:] if cause in leading)
            tags = list(dict.fromkeys([homes[row], *others]))[:_MOST_PATTERNS]
            if exemplar.loose and tags != before[row]:
                for failure in exemplar.loose:
                    registry.tag(failure, tags)
                departures.update({(old, homes[row]): exemplar.count for old in before[row][:1]})
            if exemplar.loose and any(registry.patterns[tag].edited for tag in tags):
                self._sample.settle([exemplar])
        kept = {*homes.values(), RARE}
        for (old, new), _ in departures.most_common():
            if old not in kept:
                registry.merge(old, new)
                kept.add(old)

    def _relabel(
        self, observed: list[Observed], homes: dict[int, str], free: set[str], similarity: Floats, features: Features
    ) -> None:
        """A settled pattern keeps its label for as long as that is true."""
        rows_of = defaultdict(list)
        for row, home in sorted(homes.items()):
            rows_of[home].append(row)
        for home in free:
            self._registry.patterns[home].label = ""
        for home, rows in rows_of.items():
            pattern, members = self._registry.patterns[home], [observed[row] for row in rows]
            is_ours = pattern.claim and not pattern.edited
            if home in free or (is_ours and not is_telling(pattern.claim, members, features, self._sample.passes)):
                counts = np.array([each.count for each in members])
                typicality = (similarity[np.ix_(rows, rows)] @ counts / counts.sum()).round(4)
                members = [members[place] for place in np.argsort(-typicality, kind="stable")]
                self._name(pattern, members, features, is_tight=typicality.max() >= _TIGHT)

    def _found(self, first: Symptoms, step: int) -> Pattern:
        return self._registry.register(pattern_id("found", first, len(self._registry.patterns)), "", "", step)

    def _name(self, pattern: Pattern, members: list[Observed], features: Features, is_tight: bool = False) -> None:
        taken = {other.label for other in self._registry.live() if other is not pattern}
        name = name_group(members, features, self._sample.passes, taken, is_tight=is_tight)
        pattern.label, pattern.description, pattern.claim = name

    def _tags(self, symptoms: Symptoms) -> list[str]:
        return _usual_tags(self._registry, self._sample.exemplars[symptoms].latest)


def settle(registry: Registry, sample: Sample) -> None:
    """Fix every failure where it is, and keep an even sample of each pattern."""
    sample.settle(sample.exemplars.values())
    if len(sample.exemplars) <= MAX_EXEMPLARS and RARE not in registry.patterns:
        return
    by_pattern = defaultdict(list)
    for symptoms, exemplar in sample.exemplars.items():
        by_pattern[_usual_tags(registry, exemplar.latest)[0]].append((-exemplar.count, digest(symptoms), symptoms))
    by_pattern.pop(RARE, None)
    ranked = sorted((rank, entry) for entries in by_pattern.values() for rank, entry in enumerate(sorted(entries)))
    sample.keep([symptoms for _, (_, _, symptoms) in ranked[:MAX_EXEMPLARS]])


def _usual_tags(registry: Registry, failures: Iterable[str]) -> list[str]:
    ((tags, _),) = Counter(registry.evidence[failure].patterns for failure in failures).most_common(1)
    return registry.resolved(tags)


def _heirs(groups: list[list[int]], before: list[list[str]], counts: Floats, held: set[str]) -> list[str | None]:
    """A group keeps the id that most of its failures had, unless another group has more of them."""
    overlaps: Counter[tuple[int, str]] = Counter()
    for number, group in enumerate(groups):
        for row in group:
            overlaps.update({(number, pattern): int(counts[row]) for pattern in before[row][:1]})
    heirs: list[str | None] = [None] * len(groups)
    for (number, pattern), _ in overlaps.most_common():
        if heirs[number] is None and pattern not in held:
            heirs[number] = pattern
            held = held | {pattern}
    return heirs
