"""What an ingest read."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from curricle.evaluation.gate.intervals import mean_interval
from curricle.report.account import Estimate
from curricle.store import summaries
from curricle.store.database import Database


@dataclass(frozen=True)
class Ingested:
    """The runs of one harness version. `candidate` is empty if the files named none."""

    candidate: str
    passes: int
    failures: int
    outages: int
    scenarios: int
    pass_rate: Estimate | None
    """Each scenario counts once, since repeats of one are not independent."""


def read_ingested(database: Database) -> list[Ingested]:
    """In the order in which the versions were first read."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for candidate, scenario, outcome, count in summaries.ingested_counts(database):
        counts[candidate][scenario][outcome] = count
    versions = []
    for candidate, scenarios in counts.items():
        rates = [one["passes"] / run for one in scenarios.values() if (run := one["passes"] + one["failures"])]
        passes, failures, outages = (
            sum(one[outcome] for one in scenarios.values()) for outcome in ("passes", "failures", "outages")
        )
        rate = Estimate(*mean_interval(rates)) if rates else None
        versions.append(Ingested(candidate, passes, failures, outages, len(scenarios), rate))
    return versions
