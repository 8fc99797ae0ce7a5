"""The keys of `[rollout.gaia2]`, and the rollout that they describe, which is one ARE process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from curricle.agent_benchmarks.options import Endpoint, Selection
from curricle.core.errors import Outage
from curricle.core.outages import Fault, classify_response, is_moderated, labelled
from curricle.core.records import Harness, Item, Rollout
from curricle.core.secrets import redact
from curricle.gaia2._are import ask_are
from curricle.gaia2._harness import PROMPT, tool_descriptions
from curricle.readers.are import verdict_on_history
from curricle.readers.config_tables import Table
from curricle.readers.messages import conversation

_START_SECONDS = 300  # For loading ARE and the scenario, which the scenario's own limit does not count.


class Gaia2Options(Table):
    model: Endpoint
    judge: Endpoint | None = None

    scenarios: str | None = None
    dataset: str | None = None
    revision: str | None = None
    files: str | None = None

    train: Selection | None = None
    validation: Selection | None = None
    test: Selection | None = None
    split_sizes: list[NonNegativeInt] = Field([75, 65, 300], min_length=3, max_length=3)
    split_seed: int = 0

    fix_judge_capitals: bool = True
    max_steps: int = Field(80, ge=1)
    max_calls: int = Field(120, ge=1)
    retries: int = Field(4, ge=0)
    timeout: float = Field(1860.0, gt=0)


@dataclass(frozen=True)
class RunScenario:
    """Holds no key, so that it can be sent to a cluster's workers."""

    options: Gaia2Options
    paths: Mapping[str, Path]
    files: Path | None

    def __call__(self, harness: Harness, item: Item) -> Rollout:
        options = self.options
        models = {"agent": options.model, "judge": options.judge or options.model}
        request = {
            "path": str(self.paths[item.id]),
            "system_prompt": harness[PROMPT],
            "tools": tool_descriptions(harness),
            "model": self._connection(models["agent"]),
            "judge": self._connection(models["judge"]),
            **options.model_dump(include={"fix_judge_capitals", "max_steps", "max_calls", "timeout"}),
        }
        try:
            answer = ask_are("rollout", request, files=self.files, timeout=options.timeout + _START_SECONDS)
        except Outage as outage:
            return Rollout(None, redact(f"{item.id}: {outage}"))
        prices = [models[role].price(u["input_tokens"], u["output_tokens"]) for role, u in answer["usage"].items()]
        # Without the system prompt, which is the harness again and longer than most conversations.
        messages = conversation([step for step in answer["history"] if step["role"] != "system"])
        score, feedback = answer["score"], answer["feedback"]
        if status := answer["status"]:
            fault = classify_response(status, feedback)
            # The harness brought these about. Any other error would meet every candidate.
            score = 0.0 if fault is Fault.TOO_LONG or (fault is Fault.OWN and is_moderated(feedback)) else None
            feedback = labelled(fault, feedback)
        if score is not None:
            score, feedback = verdict_on_history(score, feedback, [messages])
        return Rollout(
            score,
            redact(feedback),
            output={"usage": answer["usage"]},
            trace=messages,
            usd=None if prices[0] is None else sum(price or 0.0 for price in prices),
        )

    def _connection(self, model: Endpoint) -> dict[str, Any]:
        return {**model.model_dump(), "address": model.address(), "key": model.key(), "retries": self.options.retries}
