"""Plain records that every layer shares."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

Harness = dict[str, str]
"""Component name (for a folder, a relative path) to its text."""

MODE = "//mode"
"""Added to a file's name, it names the component that says how the file is saved, unless that is as plain UTF-8.

No file can have such a name. Being a component, a mode is stored, compared and hashed along with the text.
"""

SEED = "seed"
"""The id of the candidate that a run starts from."""

Split = Literal["train", "validation", "test"]
Source = Literal["pre_patch", "post_patch", "ingest"]


@dataclass(frozen=True)
class Item:
    """A scenario or a task. `data` is the user's own object, and goes to the rollout untouched."""

    id: str
    data: Any
    input: str = ""
    category: str = ""


@dataclass(frozen=True)
class Rollout:
    """What one run of one candidate on one item gave. A `score` of None is an outage."""

    score: float | None
    feedback: str = ""
    output: Any = None
    trace: Any = None
    """Text, a list of OpenAI-style chat messages, or any other JSON."""
    usd: float | None = None
    tags: Sequence[str] = field(default=(), kw_only=True)
    """The user's own names for the causes of a failure. Each becomes a pattern."""


class Scored(NamedTuple):
    """A recorded rollout without its feedback, output and trace, which the store has under `slot`."""

    candidate: str
    split: Split
    item: str
    slot: str
    score: float
    step: int


@dataclass(frozen=True)
class Trial:
    """A rollout with its context, from a run of ours or a file of someone else's. Failed ones become evidence."""

    id: str
    scenario: str
    score: float | None
    input: str = ""
    feedback: str = ""
    trace: Any = None
    candidate: str = ""
    source: Source = "ingest"
    output: Any = None
    expected: Any = None
    """What the output should have been, where the source says so."""
    tags: tuple[str, ...] = field(default=(), kw_only=True)
    """The user's own names for the causes of a failure."""


@dataclass(frozen=True)
class Unreadable:
    """A record that a reader had to skip. `where` names the file and, if it has one, the line."""

    where: str
    problem: str


@dataclass(frozen=True)
class Rating:
    """ActiveSaddler's four axes, each in [0, 1]."""

    severity: float
    fixability: float
    breadth: float
    side_effect: float
    reason: str = ""

    @property
    def priority(self) -> float:
        return (self.severity + self.fixability + self.breadth + 1 - self.side_effect) / 4


@dataclass(frozen=True)
class Model:
    """A model behind an OpenAI-compatible endpoint. The key stays in the environment variable `api_key_env`."""

    name: str
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    usd_per_million_input: float = 0.0
    usd_per_million_output: float = 0.0
    max_prompt_tokens: int = 8000
    max_output_tokens: int = 4000
    timeout: float = 120.0
    concurrency: int = 4
    reasoning_effort: str | None = None
    """Sent as it is, such as "low". None leaves it to the provider."""


@dataclass(frozen=True)
class Event:
    """One entry of a run's account. `rollouts` and `usd` are the totals spent when it was written."""

    step: int
    kind: str
    data: Mapping[str, Any]
    rollouts: int = 0
    usd: float = 0.0


class Journal(Protocol):
    """Remembers paid calls, so that none is paid for twice. Safe to use from several threads."""

    def once(self, kind: str, key: str, call: Callable[[], tuple[Any, float]], *, at_most_usd: float = 0.0) -> Any:
        """The JSON value recorded under `key`; failing that, `call()` gives the value and its price.

        Raises OverBudget, without calling, if `at_most_usd` could pass the dollar ceiling.
        """


class Runner(Protocol):
    """Runs rollouts. It neither retries nor records: the ledger does."""

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        """Yield rollouts as soon as they finish, keyed by their position in `items`."""


@dataclass(frozen=True)
class Setup:
    """A problem to optimize: the seed harness, its items, and how to run one on the other."""

    seed: Harness
    train: Sequence[Item]
    validation: Sequence[Item]
    test: Sequence[Item]
    runner: Runner
    check: Callable[[Harness], str | None] | None = None
    """Says why a patched harness cannot be run, so that it is refused before any rollout."""
    overlapping: bool = False
    """The splits share items on purpose, as in a published protocol. No score is then held out."""
    evaluator: Mapping[str, str] = field(default_factory=dict)
    """A digest of each part of the runner's code and settings that can be seen, by name."""
    test_repeats: int = 1


def texts(harness: Harness) -> Harness:
    """The harness as users' functions see it, without its files' modes."""
    return {name: text for name, text in harness.items() if not name.endswith(MODE)}


def digest(value: Any, length: int = 16) -> str:
    """A stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
