"""ActiveSaddler's two stages: describe a failure without seeing the registry, then match the description."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from curricle.core.records import Trial
from curricle.llm.chat import Answer, ChatClient, ModelFailure, quote
from curricle.llm.embedders import Embedder
from curricle.llm.tokens import clip, count_tokens
from curricle.patterns.model_extractor_evidence import evidence
from curricle.patterns.registry import Pattern

_SHORTLIST = 8
_NONE = "none"  # A small model all but never leaves a list empty.
# It seldom answers "none" either, so a pattern less similar than this is not offered. Embedders differ in scale.
_UNRELATED = {"onnx": 0.25}
_LABEL_TOKENS, _SENTENCE_TOKENS = 40, 100

_DESCRIBE = """\
An AI agent failed a task. You get the task, the agent's trace and the grader's verdict; long parts are cut. Work out \
what went wrong, in words that would fit the same weakness in a quite different task: leave out this task's names, \
values, apps and subject.
- symptom: at most twelve words on what the agent was seen to do wrong.
- cause: at most fifteen words on why, narrow enough for one edit to the agent's prompts, tools or loop to cure it.
- label: three to ten words that name the mechanism. "Wrong answer" is too vague: unlike mechanisms would share it.
If independent faults each sufficed to fail the task, name each in the cause, and label the main one."""

_MATCH = """\
You get the description of an AI agent's failure, and the known failure patterns closest to it. Say which it belongs to.
- One id, if it has that pattern's mechanism and the same fix would cure both. Be about 60% sure or more. A shared \
subject is no evidence, and a different subject is no objection.
- Several ids, the main one first, only if it has several independent causes, each a listed pattern. This is rare.
- "none", if no pattern describes the same fault. That is common, and a wrong match does more harm.
Use only ids from the list, or "none"."""

Words = Annotated[str, Field(pattern=r"\w")]


@dataclass(frozen=True)
class Finding:
    """Why one failure happened."""

    patterns: list[Pattern]
    """Best first, and never empty. A new one is not registered yet, and its id holds only within its batch."""
    cause: str


class _Description(Answer):
    example = '{"symptom": "...", "cause": "...", "label": "..."}'

    symptom: Words
    cause: Words
    label: Words


class _Match(Answer):
    example = '{"pattern_ids": ["an id, or none"]}'

    pattern_ids: list[str]


class ModelExtractor:
    """Takes two calls for most failures, and a third if it may belong with a pattern that its own batch started."""

    def __init__(self, client: ChatClient, embedder: Embedder) -> None:
        self._client = client
        self._embedder = embedder
        self.failures: dict[str, str] = {}
        """For each trial that got no finding, why."""

    def extract(self, failures: Sequence[Trial], known: Sequence[Pattern]) -> dict[str, Finding]:
        """By failure, in order. One that the model could not place is left out, for the offline extractor."""
        descriptions = self._client.map(self._describe, failures)
        described = [(failure, told) for failure, told in zip(failures, descriptions, strict=True) if told]
        shortlists = self._shortlists([told for _, told in described], known)
        matches = self._client.map(lambda i: self._match(*described[i], shortlists[i]), range(len(described)))

        # Only failures that look new wait for one another, so that one weakness does not start two patterns.
        started: list[Pattern] = []
        findings = {}
        for (failure, told), shortlist, patterns in zip(described, shortlists, matches, strict=True):
            if patterns == [] and started:
                (wider,) = self._shortlists([told], [*shortlist, *started])
                if any(pattern in started for pattern in wider):
                    patterns = self._match(failure, told, wider)
            if patterns == []:
                # Its id is not a word such as "new", which a model could take for an answer.
                patterns = [Pattern(f"n{len(started) + 1}", told.label, f"{told.symptom} {told.cause}")]
                started += patterns
            if patterns:
                findings[failure.id] = Finding(patterns, told.cause)
        return findings

    def _describe(self, failure: Trial) -> _Description | None:
        try:
            told = self._client.structured(_DESCRIBE, partial(evidence, failure), _Description, occasion=failure.id)
        except ModelFailure as error:
            self.failures[failure.id] = str(error)
            return None
        lines = {name: one_line(text, _LABEL_TOKENS if name == "label" else _SENTENCE_TOKENS) for name, text in told}
        return told.model_copy(update=lines)

    def _shortlists(self, described: Sequence[_Description], known: Sequence[Pattern]) -> list[list[Pattern]]:
        """In the registry's order, so that the model is not swayed by small gaps in similarity."""
        if not known or not described:
            return [[] for _ in described]
        patterns = self._embedder.embed([f"{pattern.label}. {pattern.description}" for pattern in known])
        queries = self._embedder.embed([f"{told.label}. {told.symptom} {told.cause}" for told in described])
        least = _UNRELATED.get(self._embedder.name, -np.inf)
        return [
            [known[i] for i in sorted(np.argsort(-row, kind="stable")[:_SHORTLIST]) if row[i] >= least]
            for row in queries @ patterns.T
        ]

    def _match(self, failure: Trial, told: _Description, shortlist: Sequence[Pattern]) -> list[Pattern] | None:
        """An empty list means a new pattern; None, that the model failed."""
        if not shortlist:
            return []

        by_id = {pattern.id: pattern for pattern in shortlist}
        offered = [*by_id, _NONE]

        def listed(match: _Match) -> None:
            if invented := sorted(set(match.pattern_ids) - set(offered)):
                raise ValueError(f"these ids are not on the list: {', '.join(invented)}; for a new pattern give none")

        shown = partial(_comparison, told, shortlist)
        limits = {"pattern_ids": {"items": {"type": "string", "enum": offered}}}
        try:
            match = self._client.structured(_MATCH, shown, _Match, limits=limits, check=listed, occasion=failure.id)
        except ModelFailure as error:
            self.failures[failure.id] = str(error)
            return None
        return [by_id[name] for name in dict.fromkeys(match.pattern_ids) if name != _NONE]


def _comparison(told: _Description, shortlist: Sequence[Pattern], room: int) -> dict[str, object]:
    tokens = 2 * _SENTENCE_TOKENS
    while True:
        shown: dict[str, object] = {  # What calls have in common comes first, since servers cache a prompt's start.
            "patterns": [
                {"id": p.id, "label": clip(p.label, tokens), "description": clip(p.description, tokens)}
                for p in shortlist
            ],
            "failure": {name: clip(text, 2 * tokens) for name, text in told},
        }
        if tokens == 0 or count_tokens(quote(shown)) <= room:
            return shown
        tokens = tokens * 3 // 4


def one_line(text: str, tokens: int) -> str:
    return clip(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text), tokens)
