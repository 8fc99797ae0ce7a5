"""Turns symptoms into unit vectors, in which what tells causes apart weighs most."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np

from curricle.llm.embedders import Vectors
from curricle.patterns.differences import Trait
from curricle.patterns.masking import cut_values
from curricle.patterns.symptoms import Symptoms

_TRAITS_ALONE = 0.7
_DIMENSIONS = 256
_WORDING = 0.15
_NEXT_STATEMENT = 0.5
_SEEN_ONCE = 0.6
_LEAST_WEIGHT = 0.02
_AS_OFTEN = 0.7
_CAUSE_OF_ITS_OWN = 0.2
_SUBTYPES_RECUR = 0.6
_CENTRING = 0.8  # Subtracting the whole mean would split up failures that all have one cause.
_CENTRING_DOUBT = 8


@dataclass
class Passes:
    """How many passing runs were read, and how many of them showed each statement."""

    seen: int = 0
    read: int = 0
    showing: Counter[str] = field(default_factory=Counter)

    def show_as_often(self, times: int, among_failures: float) -> bool:
        """Whether something that this many passes showed is about as common in them. One may be a fluke."""
        return times > 1 and times / self.read >= _AS_OFTEN * among_failures


@dataclass(frozen=True)
class Observed:
    """Symptoms, with the number of failures that had them and some of their scenarios."""

    symptoms: Symptoms
    count: int
    scenarios: Collection[str]


@dataclass
class Features:
    """What was learned from a sample of failures. It holds only JSON, so that it is stored exactly."""

    weights: dict[str, float]
    """How far each statement could explain a failure."""
    subtypes: dict[str, int]
    """Those that recur enough to be causes of their own, with their number of scenarios."""
    rarity: dict[str, float] = field(default_factory=dict)
    """Of the words in more than one message: their inverse document frequency, over that of a word in one."""
    failures: int = 1
    least_for_traits: float = 0.0
    centre: list[float] = field(default_factory=list)

    @classmethod
    def fit(
        cls, sample: Sequence[Observed], passes: Passes, vectors: Mapping[str, Vectors]
    ) -> tuple[Features, Vectors]:
        """The features, and the sample's rows."""
        features = cls(
            _weights(sample, passes), _recurring_subtypes(sample), _rarity(sample), sum(each.count for each in sample)
        )
        symptoms = [each.symptoms for each in sample]
        # Where the messages hardly vary, the traits are all there is to go by.
        messages = features._messages(symptoms, vectors)
        sameness = float(np.square(messages.mean(axis=0)).sum())
        features.least_for_traits = float(np.interp(sameness, (0.8, 0.95), (0, _TRAITS_ALONE)))
        joined = features._joined(symptoms, messages)
        # Failures that differ only in their tasks' words count once.
        distinct = list({(each[:2], *cut_values(each.quoted)[1]): row for row, each in enumerate(symptoms)}.values())
        # Messages of one template can only be told apart by the rest, so there each failure adds to our confidence.
        size = features.failures if _share_a_template(symptoms) else len(distinct)
        features.centre = (_CENTRING * size / (size + _CENTRING_DOUBT) * joined[distinct].mean(axis=0)).tolist()
        return features, _unit(joined - np.array(features.centre, dtype=np.float32))

    def rows(self, symptoms: Sequence[Symptoms], vectors: Mapping[str, Vectors]) -> Vectors:
        joined = self._joined(symptoms, self._messages(symptoms, vectors))
        return _unit(joined - np.array(self.centre, dtype=np.float32))

    def evidence(self, symptoms: Symptoms) -> dict[str, float]:
        """Each message and trait, with its share in deciding what the failure is like."""
        share = self._trait_share(symptoms)
        shares: dict[str, float] = {}
        for ranked, part in (
            (self._said(symptoms), 1 - share),
            (self._ranked(self._names(symptoms)), share),
        ):
            shares |= {text: part * weight / max(ranked.values()) for text, weight in ranked.items()}
        return shares

    def causes(self, symptoms: Symptoms) -> list[str]:
        """The statements that could each have failed the run, the main one first."""
        evidence = {} if symptoms.messages and not symptoms.is_explained else self.evidence(symptoms)
        return sorted((text for text in evidence if evidence[text] >= _CAUSE_OF_ITS_OWN), key=lambda t: -evidence[t])

    def name(self, trait: Trait) -> str:
        return trait.subtype if trait.subtype in self.subtypes else trait.kind

    def _names(self, symptoms: Symptoms) -> list[str]:
        return [self.name(trait) for trait in symptoms.traits]

    def _ranked(self, statements: Sequence[str]) -> dict[str, float]:
        """Each statement's weight. It is lowered by those before it, and more so by the informative ones."""
        ranked, left = {}, 1.0
        for text in dict.fromkeys(statements):
            if weight := self.weights.get(text, _SEEN_ONCE):
                ranked[text] = left * weight
                left *= _NEXT_STATEMENT**weight
        return ranked

    def _said(self, symptoms: Symptoms) -> dict[str, float]:
        """The weighted messages. Empty if they are only the agent's talk, and passing runs share all its traits."""
        is_ruled_out = symptoms.traits and not symptoms.is_explained and not self._ranked(self._names(symptoms))
        return {} if is_ruled_out else self._ranked(symptoms.messages)

    def _trait_share(self, symptoms: Symptoms) -> float:
        if not (traits := self._ranked(self._names(symptoms))) or not self._said(symptoms):
            return float(bool(traits))
        return self.least_for_traits if symptoms.is_explained else _TRAITS_ALONE

    def _messages(self, symptoms: Sequence[Symptoms], vectors: Mapping[str, Vectors]) -> Vectors:
        """Meaning and wording side by side. An encoder finds any two of one checker's templates much alike."""
        meaning = np.zeros((len(symptoms), len(vectors[""])), dtype=np.float32)
        wording = np.zeros((len(symptoms), _DIMENSIONS), dtype=np.float32)
        wording_of = cache(self._wording)
        for row, each in enumerate(symptoms):
            for text, weight in (self._said(each) or ({} if self._trait_share(each) else {"": 1})).items():
                meaning[row] += weight * vectors[text]
                wording[row] += weight * wording_of(text)
        return np.hstack([_unit(meaning) * (1 - _WORDING) ** 0.5, _unit(wording) * _WORDING**0.5])

    def _wording(self, text: str) -> Vectors:
        rarity = np.array([self.rarity.get(stem, 1) for stem in _stems(text)], dtype=np.float32)
        summed: Vectors = rarity @ np.array([_direction(stem) for stem in _stems(text)]) / np.linalg.norm(rarity)
        return summed

    def _joined(self, symptoms: Sequence[Symptoms], messages: Vectors) -> Vectors:
        traits = np.zeros((len(symptoms), _DIMENSIONS), dtype=np.float32)
        for row, each in zip(traits, symptoms, strict=True):
            for name, weight in self._ranked(self._names(each)).items():
                row += weight * _direction(name)
        share = np.array([[self._trait_share(each)] for each in symptoms], dtype=np.float32)
        return np.hstack([messages * np.sqrt(1 - share), _unit(traits) * np.sqrt(share)])


def _share_a_template(symptoms: Sequence[Symptoms]) -> bool:
    """Whether half the words of the main messages are in nearly all of them."""
    counted = Counter(stem for each in symptoms for main in each.messages[:1] for stem in _stems(main))
    return 2 * sum(times for times in counted.values() if times >= 0.9 * len(symptoms)) > counted.total()


def _weights(sample: Sequence[Observed], passes: Passes) -> dict[str, float]:
    """A cause recurs across scenarios, but is not said of every failure, nor as often of passes."""
    failures: Counter[str] = Counter()
    scenarios: dict[str, set[str]] = defaultdict(set)
    for each in sample:
        for text in {*each.symptoms.messages, *(text for trait in each.symptoms.traits for text in trait[:2] if text)}:
            failures[text] += each.count
            scenarios[text].update(each.scenarios)
    total, weights = sum(each.count for each in sample), {}
    for text, times in sorted(failures.items()):
        weight = (1 - (times / (total + 1)) ** 2) * (1 if len(scenarios[text]) > 1 else _SEEN_ONCE)
        is_innocent = passes.show_as_often(passes.showing[text], times / total)
        weights[text] = 0.0 if is_innocent else round(max(weight, _LEAST_WEIGHT), 2)
    return {text: weight for text, weight in weights.items() if weight != _SEEN_ONCE}


def _rarity(sample: Sequence[Observed]) -> dict[str, float]:
    messages = {text for each in sample for text in each.symptoms.messages}
    counted = Counter(stem for text in messages for stem in _stems(text))
    rarest = 1 + math.log(len(messages) + 1)
    return {stem: round(1 - math.log(times) / rarest, 2) for stem, times in sorted(counted.items()) if times > 1}


@lru_cache(maxsize=4096)
def _stems(text: str) -> tuple[str, ...]:
    words = re.findall(r"[^\W_]+", text.lower())
    return tuple(dict.fromkeys(word[:4].rstrip("s") for word in words)) or ("",)


def _recurring_subtypes(sample: Sequence[Observed]) -> dict[str, int]:
    """Expected labels recur across scenarios. Each task's own right answer does only by chance, and groups nothing."""
    scenarios: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in sample:
        for trait in each.symptoms.traits:
            if trait.subtype:
                scenarios[trait.kind][trait.subtype].update(each.scenarios)
    kept: dict[str, int] = {}
    for subtypes in scenarios.values():
        recurring = {name: len(found) for name, found in subtypes.items() if len(found) > 1}
        if sum(recurring.values()) >= _SUBTYPES_RECUR * sum(map(len, subtypes.values())):
            kept |= recurring
    return kept


@lru_cache(maxsize=4096)
def _direction(name: str) -> Vectors:
    """A fixed random direction. Those of different names are all but orthogonal, with no list of them to keep."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(name.encode()).digest(_DIMENSIONS // 8), np.uint8))
    return 2 * bits.astype(np.float32) - 1


def _unit(rows: Vectors) -> Vectors:
    unit: Vectors = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
    return unit
