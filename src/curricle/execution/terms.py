"""The settings that paying depends on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol


class Terms(Protocol):
    @property
    def score_range(self) -> tuple[float, float]: ...
    @property
    def usd_per_rollout(self) -> float | None: ...
    @property
    def usd_per_patch(self) -> float | None: ...
    @property
    def outage_retries(self) -> int: ...
    @property
    def outage_wait(self) -> float: ...
    @property
    def is_outage(self) -> Callable[[BaseException], bool | None] | None: ...
