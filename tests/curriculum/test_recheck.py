"""Whether an earlier sitting's scores still stand."""

import random
import time
from contextlib import suppress

import pytest
from skills import SEED, TRAIN, VALIDATION, Killed, settings

from curricle import Rollout
from curricle.core.items import as_items
from curricle.core.records import Setup
from curricle.curriculum import recheck
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.store.database import Database


class Run:
    """The seed has been scored by `score`, a function of a scenario's number."""

    def __init__(self, score):
        self.database, self.calls = Database.write(None, "search"), 0
        ledger, setup = self.sitting(score)
        recheck.note_evaluator(self.database, setup)
        ledger.run("seed", setup.train, "train", "draw")
        ledger.settle()
        self.calls = 0

    def sitting(self, score, code="a", budget=None):
        def runner(harness, items, split):
            for position, item in enumerate(items):
                rollout = Rollout(score(int(item.id.partition("-")[2])))
                self.calls += 1
                yield {position: rollout}

        items = as_items(TRAIN, "train"), as_items(VALIDATION, "validation"), ()
        setup = Setup(SEED, *items, runner, evaluator={"agent.py": code})
        ledger = Ledger(self.database, runner, settings(), Limits(budget))
        ledger.resume(setup)
        ledger.register("seed", SEED)
        return ledger, setup

    def check(self, score, reopened=True, **changes):
        return recheck.why_scores_fell(*self.sitting(score, **changes), reopened=reopened)


def half(number):
    return number % 2


def test_a_prompt_resume_is_free_and_any_other_is_checked_once(monkeypatch):
    run = Run(half)
    assert run.check(half, reopened=False) is None and run.calls == 0
    assert run.check(half) is run.check(half) is None and run.calls == 8
    assert run.check(half, code="b") is run.check(half, code="b") is None and run.calls == 8 + 16
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 7200)
    assert "evaluator has changed" in run.check(lambda number: 1, reopened=False, code="b")


@pytest.mark.parametrize("changed", [lambda n: 1, lambda n: 1 - half(n), lambda n: 0.1 + 0.8 * half(n)])
def test_a_change_is_found_whether_or_not_it_moves_the_mean(changed):
    assert "now score differently" in Run(half).check(changed)


def test_an_edit_that_moves_few_scores_is_found_and_named():
    assert "'agent.py'" in Run(half).check(lambda number: half(number) or number % 3 == 0, code="b")


@pytest.mark.parametrize("draw", [lambda chance: chance.random(), lambda chance: chance.random() < 0.7])
def test_noise_is_rarely_taken_for_a_change(draw):
    chance = random.Random(0)
    runs = [Run(lambda _: draw(chance)) for _ in range(60)]
    assert sum(bool(run.check(lambda _: draw(chance))) for run in runs) <= 4
    assert sum(run.calls for run in runs) < 60 * 24


def test_a_check_that_is_killed_again_and_again_pays_once():
    def dying(number):
        if next(calls) == 3:
            raise Killed
        return 1

    whole, broken, reason = Run(half), Run(half), None
    while reason is None:
        calls = iter(range(4))
        with suppress(Killed):
            reason = broken.check(dying)
    assert reason == whole.check(lambda number: 1) and broken.calls == whole.calls


def test_a_check_keeps_to_the_budget_and_is_owed_until_it_has_run():
    run = Run(half)
    assert run.check(lambda number: 1, budget=len(TRAIN) + 3) is None and run.calls == 3
    assert run.check(lambda number: 1)


def test_voided_scores_are_not_checked_again():
    run = Run(half)
    recheck.void_scores(*run.sitting(half, code="b"))
    assert run.check(lambda number: 1, code="c") is None and run.calls == 0
