"""The keys of `[rollout.terminal_bench]`, and the rollout that they describe: one Harbor job of one trial."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from curricle.agent_benchmarks.options import Endpoint, Selection
from curricle.agent_benchmarks.tools import last_words
from curricle.core.errors import InputError
from curricle.core.outages import Fault, classify_named, labelled
from curricle.core.records import Harness, Item, Rollout
from curricle.core.secrets import redact
from curricle.execution.answers import Unfinished
from curricle.execution.process import Finished
from curricle.readers.config_tables import Table
from curricle.readers.harbor import read_harbor_trial
from curricle.readers.records import read_json
from curricle.terminal_bench._harbor import run_harbor, to_harbor

_AGENTS_DOING = ("AgentTimeoutError", "OutputLengthExceededError")
_TOKEN_COUNTS = {
    "input_tokens": "n_input_tokens",
    "cached_tokens": "n_cache_tokens",
    "output_tokens": "n_output_tokens",
}


class TerminalBenchOptions(Table):
    model: Endpoint

    tasks: str | None = None
    dataset: str | None = None
    registry: str | None = None

    train: Selection
    validation: Selection
    test: Selection = Field(default_factory=list)
    allow_overlap: bool = False

    environment: str = "docker"
    allow_host_env: bool = False
    agent: dict[str, Any] = Field(default_factory=dict)
    failures: list[str] = Field(default_factory=list)
    timeout_multiplier: float = Field(1.0, gt=0)
    timeout: float = Field(8 * 3600.0, gt=0)


@dataclass(frozen=True)
class RunTask:
    """Holds no key, so that it can be sent to a cluster's workers."""

    options: TerminalBenchOptions
    paths: Mapping[str, Path]
    base: Path

    def __call__(self, harness: Harness, item: Item) -> Rollout:
        with tempfile.TemporaryDirectory(prefix="curricle-harbor-", ignore_cleanup_errors=True) as scratch:
            finished = self._start(harness, item, Path(scratch))
            # Harbor's exit code is 0 even if the trial broke, and the job's own result is only a mean.
            result = next(Path(scratch).glob("jobs/job/*/result.json"), None)
            if finished.timed_out:
                return Rollout(None, f"{item.id}: Harbor was stopped after {self.options.timeout:g} seconds.")
            if result is None and "from your environment" in finished.stdout:
                raise InputError(
                    f"The task {item.id} asks for environment variables of this machine; see its task.toml. "
                    "If it may have them, set allow_host_env = true."
                )
            if result is None:
                return Rollout(None, redact(f"{item.id}: Harbor ran no trial: {last_words(finished, 3)}"))
            try:
                return self._read(result)
            except InputError as error:
                return Rollout(None, redact(f"{item.id}: {error}"))

    def check(self, harness: Harness, item: Item) -> None:
        """Harbor's own dry run, which finds an unknown agent option or a stopped Docker."""
        with tempfile.TemporaryDirectory(prefix="curricle-harbor-") as scratch:
            finished = self._start(harness, item, Path(scratch), "--dry-run")
        if finished.returncode:
            raise InputError(
                f"Harbor cannot run with these settings of rollout.terminal_bench:\n{last_words(finished)}"
            )

    def _start(self, harness: Harness, item: Item, scratch: Path, *flags: str) -> Finished:
        shutil.copy(Path(__file__).with_name("_agent.py"), scratch / "curricle_agent.py")
        (scratch / "template.txt").write_text(to_harbor(harness), encoding="utf-8", errors="replace")
        (scratch / "job.json").write_text(json.dumps(self._job(item, scratch)), encoding="utf-8")
        if self.options.allow_host_env:
            flags = (*flags, "--yes")  # Harbor asks before it hands a task any of our environment variables.
        env = {
            # A custom environment class is looked for next to the config file.
            "PYTHONPATH": os.pathsep.join(
                [str(scratch), *([str(self.base)] if ":" in self.options.environment else [])]
            ),
            "OPENAI_API_KEY": self.options.model.key(),
            "DISABLE_AIOHTTP_TRANSPORT": "True",  # With aiohttp, LiteLLM retries a call that a time limit cancelled.
        }
        return run_harbor(["run", "--config", "job.json", "--quiet", *flags], scratch, env, self.options.timeout)

    def _job(self, item: Item, scratch: Path) -> dict[str, Any]:
        options, model = self.options, self.options.model
        settings = {
            "api_base": model.address(),
            "record_terminal_session": False,
            "llm_call_kwargs": {"timeout": model.timeout, "extra_body": model.parameters},
            **options.agent,
        }
        agent = {"import_path": "curricle_agent:CandidateAgent", "model_name": f"openai/{model.name}"}
        return {
            "job_name": "job",
            "jobs_dir": str(scratch / "jobs"),
            # By path, since Harbor's filter takes a name as a glob and is silent when it matches nothing.
            "tasks": [{"path": str(self.paths[item.id])}],
            "agents": [{**agent, "kwargs": settings}],
            "environment": {"import_path" if ":" in options.environment else "type": options.environment},
            "timeout_multiplier": options.timeout_multiplier,
        }

    def _read(self, result: Path) -> Rollout:
        trial, recorded = read_harbor_trial(result.parent), read_json(result)
        raised, spent = recorded.get("exception_info") or {}, recorded.get("agent_result") or {}
        name = str(raised.get("exception_type") or "")
        usage = {ours: spent.get(theirs) or 0 for ours, theirs in _TOKEN_COUNTS.items()}
        usd = self.options.model.price(usage["input_tokens"], usage["output_tokens"])
        # Harbor prices a model that it does not know at nothing.
        usd = (spent.get("cost_usd") or None) if usd is None else usd
        score, feedback = trial.score, redact(trial.feedback)
        rest = {"usage": usage}, trial.trace, usd
        if name in self.options.failures:
            return Rollout(score or 0.0, feedback, *rest)
        if not name or name in _AGENTS_DOING or score:
            return Rollout(score, feedback, *rest)
        fault = classify_named(name, str(raised.get("exception_message") or ""))
        if score is None or fault.has_no_score:
            return Rollout(None, labelled(fault, feedback), *rest)
        return Unfinished(score, feedback, *rest, certain=fault is Fault.TOO_LONG)
