"""A whole search with a given proposer, and the test that follows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from curricle.core.errors import OverBudget
from curricle.core.records import Event, Harness, Setup
from curricle.curriculum.interface import Brief, Patch, Result, Verdict
from curricle.curriculum.patches import Propose
from curricle.curriculum.search import Search
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits


def optimize(
    setup: Setup,
    propose: Propose,
    *,
    settings: Settings | None = None,
    max_rollouts: int | None = None,
    max_usd: float | None = None,
    run_dir: str | Path | None = None,
    on_event: Callable[[Event], None] | None = None,
    by_hand: Harness | None = None,
) -> Result:
    with Search(setup, settings or Settings(), Limits(max_rollouts, max_usd), run_dir, on_event) as search:
        return run_to_end(search, propose, by_hand)


def run_to_end(search: Search, propose: Propose, by_hand: Harness | None) -> Result:
    search.start(by_hand)
    while not search.finished:
        briefs = search.step()
        if briefs and (patches := ask_for_patches(search, briefs, propose)):
            search.conclude(briefs, patches)
    return search.result()


def next_brief(search: Search) -> Brief | None:
    """For callers who write the patches. One that was handed back before an interruption is judged on the way."""
    while not search.finished:
        for brief in search.step():
            if not search.patches.is_recorded(brief):
                return brief
            answer(search, brief, Patch(None))
    return None


def answer(search: Search, brief: Brief, patch: Patch) -> Verdict:
    """A patch that is on record for the brief stands, since rollouts may have been paid for it."""
    return search.conclude([brief], [search.patches.record(brief, patch)])[0]


def ask_for_patches(search: Search, briefs: Sequence[Brief], propose: Propose) -> list[Patch] | None:
    """One patch for each brief, asked for at once. None if the budget ended the search instead."""
    try:
        with search.pausing():
            if len(briefs) == 1:
                return [search.patches.get(briefs[0], propose)]
            with ThreadPoolExecutor(len(briefs)) as threads:
                return list(threads.map(lambda brief: search.patches.get(brief, propose), briefs))
    except OverBudget:
        search.stop("The budget leaves no room for another patch.")
        return None
