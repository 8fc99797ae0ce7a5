"""What `curricle compare` reads from a run."""

from __future__ import annotations

from curricle.core.records import Split
from curricle.store.database import Database


def scores_by_task(database: Database, candidate: str, split: Split) -> dict[str, list[float | None]]:
    """One score per request. None is an outage that no retry made good."""
    sql = (
        "SELECT item, max(score) FROM standing_rollouts WHERE candidate = ? AND split = ?"
        " GROUP BY slot ORDER BY min(id)"
    )
    scores: dict[str, list[float | None]] = {}
    for task, score in database.stream(sql, [candidate, split]):
        scores.setdefault(task, []).append(score)
    return scores
