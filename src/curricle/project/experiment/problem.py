"""What the methods of an experiment compete on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from curricle.core.records import Harness, Setup
from curricle.curriculum.patches import Propose

_ADAPTER_CHUNK = 16


@dataclass(frozen=True)
class Problem:
    setup: Setup
    propose: Propose
    test_score: Callable[[Harness], float] | None = None
    """Stands in for rollouts on `setup.test`."""
    gepa_arguments: Mapping[str, Any] | None = None
    """If the problem came as these, our methods run on GEPA's engine."""

    @property
    def chunk_size(self) -> int | None:
        return _ADAPTER_CHUNK if self.gepa_arguments else None
