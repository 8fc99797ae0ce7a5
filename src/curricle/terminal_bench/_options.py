"""The keys of `[rollout.terminal_bench]`."""

from typing import Any

from pydantic import Field

from curricle.agent_benchmarks.options import Endpoint, Selection
from curricle.readers.config_tables import Table

DATASET = "terminal-bench@2.0"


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
