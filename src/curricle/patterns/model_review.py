"""Has a language model name and merge the offline groups, from a few examples of each.

It splits none, since a small model's splits lower agreement with recorded failure types.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from curricle.core.records import digest
from curricle.llm.chat import Answer, ChatClient, ModelFailure
from curricle.llm.embedders import Embedder
from curricle.patterns.labels import typical, unused
from curricle.patterns.model_extractor import Words, one_line
from curricle.patterns.model_extractor_evidence import excerpt
from curricle.patterns.offline import RARE
from curricle.patterns.registry import Registry
from curricle.patterns.sample import Sample
from curricle.patterns.symptoms import Symptoms
from curricle.patterns.vocabulary import NO_CAUSE, says_why

Group = list[Symptoms]

_EXAMPLES = 3
_EXAMPLE_TOKENS, _LABEL_TOKENS = 300, 40
_LEAST_TO_NAME = 2
_NAMES_ALIKE = 0.5

_NAME = """\
You get a few failures of an AI agent. Name the one kind of mistake that they have in common, in three to eight words \
that start with a past-tense verb. Do not list the failures, and leave out their names, values and subjects. "Made an \
error" is too vague."""

_COMPARE = """\
You get two groups of an AI agent's failures. Compare the kinds of mistake, and ignore the tasks' subjects. Answer \
"same" if they are one kind, "related" if they overlap, and "unrelated" if they have nothing in common."""


class _Name(Answer):
    example = '{"label": "..."}'

    label: Words


class _Comparison(Answer):
    example = '{"mistakes": "..."}'

    mistakes: Literal["same", "related", "unrelated"]


@dataclass
class ModelReview:
    """Reviews a pattern once. Its failures then stay where they are, and later ones join it offline."""

    client: ChatClient
    embedder: Embedder
    registry: Registry
    sample: Sample
    row: Callable[[str], dict[str, Any]]
    """Gives what is kept of a failure."""

    def review(self, failures: Collection[str]) -> dict[str, str]:
        """Review these failures' patterns, if their labels are offline ones. Returns why, for each left unnamed."""
        homes = {failure: self.registry.patterns_of(failure)[0] for failure in failures}
        registry, groups = self.registry, self._groups()
        fresh = [name for name in groups if name in homes.values() and registry.patterns[name].claim]
        fresh = [name for name in fresh if self._size(groups[name]) >= _LEAST_TO_NAME]
        if not fresh:
            return {}
        older = [name for name in groups if not registry.patterns[name].claim]
        views = {name: self._view(failures=groups[name]) for name in fresh}
        answers = dict(zip(views, self.client.map(partial(self._ask, _NAME, _Name), views.values()), strict=True))
        named = {name: answer.label for name, answer in answers.items() if isinstance(answer, _Name)}
        for name, label in named.items():
            pattern = registry.patterns[name]
            pattern.label, pattern.claim = one_line(label[0].upper() + label[1:], _LABEL_TOKENS), ""
            pattern.description = typical(groups[name][0])
        self._merge_alike([*older, *named], [name for name in named if self._may_move(groups[name])], groups)
        for name in named:
            pattern = registry.resolve(name)
            pattern.label = unused(pattern.label, {other.label for other in registry.live() if other is not pattern})
            self.sample.settle(self.sample.exemplars[each] for each in groups[name])
        return {failure: why for failure, home in homes.items() if isinstance(why := answers.get(home), str)}

    def _merge_alike(self, names: list[str], movable: list[str], groups: dict[str, Group]) -> None:
        """Merge each movable pattern into the one before it in `names` whose label is most like its own.

        A small model often errs, so groups change only where its names are alike and its comparison allows it.
        """
        vectors = self.embedder.embed([self.registry.patterns[name].label for name in names])
        pairs = []
        for place, name in enumerate(names):
            if place and name in movable and (likeness := vectors[:place] @ vectors[place]).max() >= _NAMES_ALIKE:
                pairs.append((name, names[likeness.argmax()]))
        views = [self._view(one=groups[one], other=groups[other]) for one, other in pairs]
        for pair, answer in zip(pairs, self.client.map(partial(self._ask, _COMPARE, _Comparison), views), strict=True):
            if isinstance(answer, _Comparison) and answer.mistakes != "unrelated":
                self.registry.merge(*pair)

    def _ask(self, instructions: str, shape: type[Answer], view: Callable[[int], Any]) -> Answer | str:
        """The answer, or why there is none."""
        try:
            return self.client.structured(instructions, view, shape)
        except ModelFailure as error:
            return str(error)

    def _view(self, **groups: Group) -> Callable[[int], dict[str, list[str]]]:
        """The groups' commonest failures, cut to the room in a prompt."""
        examples = {key: [self._example(each) for each in group[:_EXAMPLES]] for key, group in groups.items()}

        def within(room: int) -> dict[str, list[str]]:
            tokens = min(_EXAMPLE_TOKENS, room // (len(groups) * _EXAMPLES + 1))
            return {key: [excerpt(text, tokens) for text in texts] for key, texts in examples.items()}

        return within

    def _example(self, symptoms: Symptoms) -> str:
        """Where feedback gives the reason, the task would only draw the model to its subject."""
        row = self.row(self.sample.exemplars[symptoms].latest[0])
        if symptoms.is_explained:
            return str(row["feedback"]) if says_why(row["feedback"]) else symptoms.summary()
        return f"Task: {row['input']}\nFeedback: {row['feedback']}\nSeen: {symptoms.summary()}"

    def _groups(self) -> dict[str, Group]:
        """By pattern, the largest first, leaving out those that a person has touched and those with no one cause."""
        exemplars, groups = self.sample.exemplars, defaultdict(list)
        for symptoms in sorted(exemplars, key=lambda each: (-exemplars[each].count, digest(each))):
            pattern = self.registry.patterns[self.registry.patterns_of(exemplars[symptoms].latest[-1])[0]]
            if not pattern.edited and pattern.id != RARE and pattern.label != NO_CAUSE:
                groups[pattern.id].append(symptoms)
        return dict(sorted(groups.items(), key=lambda entry: -self._size(entry[1])))

    def _size(self, group: Group) -> int:
        return sum(self.sample.exemplars[each].count for each in group)

    def _may_move(self, group: Group) -> bool:
        return all(self.sample.exemplars[each].loose for each in group)
