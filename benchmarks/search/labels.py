"""A simulated classifier whose prompt a weak writer rewrites: a poor seed, and patches that move many scores."""

from __future__ import annotations

import json
import random
from typing import Any, NamedTuple

import numpy as np
from rewrites import WORDS
from workloads import Candidate, Task, Workload

LABELS = ["north", "south", "east", "west", "upper", "lower"]
TOPICS = [f"{first} {second}" for first in WORDS[:4] for second in WORDS[4:10]]


class Prompt(NamedTuple):
    rules: frozenset[int]
    """The topics whose label it states."""
    leaning: np.ndarray
    """Toward each label, whatever the query."""
    quirks: np.ndarray
    length: float
    """As a share of what the writer can put out."""


class Labels(Workload):
    """A patch may state the label of each topic that it was shown, and leans toward those labels on every query.

    So it often cures its batch and the like of it, while it breaks as much elsewhere. Prompts grow, and what the
    writer adds to a full one is cut off.
    """

    TASKS = 2160

    def __init__(self, seed: int, leans: float = 0.6, growth: float = 0.45) -> None:
        super().__init__()
        self._rng = random.Random(seed)
        self._draw = draw = np.random.default_rng(seed)
        self._leans, self._growth = leans, growth
        self._topic = draw.integers(len(TOPICS), size=self.TASKS)
        self._label = self._topic % len(LABELS)
        own_label = np.eye(len(LABELS))[np.arange(len(TOPICS)) % len(LABELS)]
        affinity = 1.3 * own_label + draw.normal(0, 0.8, own_label.shape)
        self._logits = affinity[self._topic] + draw.normal(0, 0.7, (self.TASKS, len(LABELS)))
        self._prompts = [Prompt(frozenset(), draw.normal(0, 1.1, len(LABELS)), self._quirks(), 0.1)]
        self._answers: dict[int, np.ndarray] = {}
        tasks = [{"id": i, "input": f"Query {i} about {TOPICS[self._topic[i]]}"} for i in range(160)]
        self.train, self.val = tasks[:100], tasks[100:]
        self.seed_candidate = {"harness": json.dumps(0)}

    def _quirks(self) -> np.ndarray:
        return self._draw.normal(0, 0.5, (self.TASKS, len(LABELS)))

    def _answered(self, harness: int) -> np.ndarray:
        if harness not in self._answers:
            prompt = self._prompts[harness]
            logits = self._logits + prompt.leaning + prompt.quirks
            logits[np.arange(self.TASKS), self._label] += 2.0 * np.isin(self._topic, list(prompt.rules))
            self._answers[harness] = logits.argmax(1)
        return self._answers[harness]

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        number = task["id"]
        if self._answered(harness)[number] == self._label[number]:
            return 1.0, "Correct."
        return 0.0, f"Incorrect: '{TOPICS[self._topic[number]]}' belongs under {LABELS[self._label[number]]}."

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        rng, parent = self._rng, self._prompts[harness]
        if parent.length >= 1:
            child = parent._replace(quirks=0.98 * parent.quirks + 0.2 * self._quirks())
        else:
            shown = [failure["id"] for failure in failures]
            rules = {rule for rule in sorted(parent.rules) if rng.random() < 0.9}
            rules |= {int(self._topic[number]) for number in shown if rng.random() < 0.6}
            leaning = 0.6 * parent.leaning + self._draw.normal(0, 0.7, len(LABELS))
            for number in shown:
                leaning[self._label[number]] += rng.expovariate(1 / self._leans)
            length = parent.length + rng.expovariate(1 / self._growth)
            child = Prompt(frozenset(rules), leaning, 0.7 * parent.quirks + 0.51**0.5 * self._quirks(), length)
        self._prompts.append(child)
        return len(self._prompts) - 1

    def test_score(self, candidate: Candidate) -> float:
        """On 2,000 queries that the search never sees."""
        return float(np.mean((self._answered(json.loads(candidate["harness"])) == self._label)[160:]))
