"""The winner against the seed on the test tasks, after every choice has been made.

The two are run together, a few tasks at a time. Neither is paired with a score from before a change or a long break.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import fmean

from curricle.core.errors import OverBudget
from curricle.core.items import some
from curricle.core.records import SEED, Item, Setup, digest
from curricle.curriculum import recheck
from curricle.curriculum.interface import HeldOut, Score
from curricle.evaluation.gate.intervals import mean_interval, paired_interval
from curricle.execution.ledger import Ledger
from curricle.store.database import storable
from curricle.store.rollouts import cost_of_tests

_EVALUATOR, _TESTING = "test evaluator", "testing"
_ROUNDS = 10
_log = logging.getLogger("curricle")


def held_out(ledger: Ledger, best: str, setup: Setup) -> HeldOut | None:
    """None if there are no test tasks, or the dollar ceiling leaves room for none."""
    if not setup.test:
        return None
    _supersede_older_scores(ledger, best, setup)
    recheck.note_evaluator(ledger.database, setup, _EVALUATOR)
    ledger.database.set_meta(_TESTING, best)
    try:
        with ledger.budget.testing():
            test = paired_test(ledger, best, setup)
    except Exception:  # Unlike a kill, an error is mended before the next sitting, perhaps with another model.
        ledger.database.set_meta(_TESTING, None)
        raise
    ledger.database.set_meta(_TESTING, None)
    if (tested := test.tasks if test else 0) < len(setup.test):
        _supersede_half_pairs(ledger, best)
        _log.warning(
            "The dollar ceiling left room for %d of the %d test tasks, taken at random. Raise it to test them all.",
            *(tested, len(setup.test)),
        )
    return test


def paired_test(ledger: Ledger, best: str, setup: Setup) -> HeldOut | None:
    """Runs whatever the ledger lacks, as far as the dollar ceiling allows."""
    names, repeats = list(dict.fromkeys([SEED, best])), range(setup.test_repeats)
    scores: dict[str, list[tuple[float | None, ...]]] = {name: [] for name in names}
    with suppress(OverBudget):
        for tasks in _rounds(ledger, setup, len(names) * len(repeats)):
            runs = {name: [ledger.run(name, tasks, "test", "test") for _ in repeats] for name in names}
            for name in names:
                scores[name] += zip(*([one.score for one in run] for run in runs[name]), strict=True)
    if not scores[SEED]:
        return None
    old, new = ([_mean(task) for task in scores[name]] for name in (SEED, best))
    seed_runs, best_runs = (map(_mean, zip(*scores[name], strict=True)) for name in (SEED, best))
    rollouts, usd = cost_of_tests(ledger.database)
    return HeldOut(
        seed=Score(*mean_interval(old)),
        best=Score(*mean_interval(new)),
        gain=Score(0.0, 0.0, 0.0) if best == SEED else Score(*paired_interval(old, new, _span(ledger))),
        tasks=len(old),
        scored=sum(None not in pair for pair in zip(old, new, strict=True)),
        rollouts=rollouts,
        usd=usd,
        seed_runs=[mean for mean in seed_runs if mean is not None],
        best_runs=[mean for mean in best_runs if mean is not None],
    )


def _rounds(ledger: Ledger, setup: Setup, rollouts_each: int) -> Iterator[list[Item]]:
    """In a shuffled order, so that a test which the ceiling cuts short is a fair sample. Begun tasks come first."""
    begun = {row.item for row in ledger.table.standing(tests=True)}
    tasks = sorted(setup.test, key=lambda task: (storable(task.id) not in begun, digest(task.id)))
    most = max(ledger.width, len(tasks) // _ROUNDS)
    while tasks:
        size = int(max(min(most, ledger.budget.affordable / rollouts_each), 1))
        yield tasks[:size]
        del tasks[:size]


def _supersede_older_scores(ledger: Ledger, best: str, setup: Setup) -> None:
    (searched, _), (tested, when) = ledger.table.last(tests=False), ledger.table.last(tests=True)
    if edited := tested > searched and recheck.edited_parts(ledger.database, setup, _EVALUATOR):
        _log.warning("The rollout has been edited since the last test (%s), so the test runs again.", some(edited))
    if edited or searched > tested:
        ledger.table.supersede(row.slot for row in ledger.table.standing(tests=True))
    elif ledger.database.meta(_TESTING) != best or time.time() - when > recheck.TRUSTED_SECONDS:
        _supersede_half_pairs(ledger, best)


def _supersede_half_pairs(ledger: Ledger, best: str) -> None:
    """The rollouts of earlier winners go too, since the seed's will be replaced."""
    rows = ledger.table.standing(tests=True)
    answered = Counter(
        (row.candidate, row.item) for row in rows if row.score is not None or row.slot in ledger.given_up
    )
    ledger.table.supersede(
        row.slot
        for row in rows
        if row.candidate not in (SEED, best) or answered[SEED, row.item] != answered[best, row.item]
    )


def _span(ledger: Ledger) -> float:
    """The range of all the run's scores stands in for the most that a task can lose, so their scale does not matter."""
    scores = [rollout.score for rollout in ledger.table.scored()]
    return max(scores, default=0) - min(scores, default=0) or 1.0


def _mean(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None
