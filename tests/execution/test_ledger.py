"""The ledger on a real store and thread pool: resuming, the dollar ceiling, and crashes that are not failures."""

import random
import sys
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import example, given
from hypothesis import settings as effort
from hypothesis import strategies as st

from curricle import Paused, Rollout, Settings
from curricle.core.errors import OverBudget, Refused
from curricle.core.records import SEED, Item, Setup
from curricle.execution.answers import Crashed, Unfinished, lost_to
from curricle.execution.budget import Limits
from curricle.execution.calls import Command
from curricle.execution.ledger import Ledger
from curricle.execution.pool import PoolRunner
from curricle.execution.rollouts import UserRollout
from curricle.store.database import Database
from curricle.store.rollouts import cost_of_tests

ITEMS = [Item(str(number), number) for number in range(400)]
SETTINGS = Settings(outage_wait=0, outage_retries=2)
SETUP = Setup({"p": "seed"}, ITEMS, ITEMS, (), PoolRunner(lambda harness, item: Rollout(1)))
NO_CREDIT = Rollout(None, "APIError: Your credit balance is too low.")


def opened(answer, database=None, *, step=0, slots=1, **limits):
    """`answer` is given an item's number. With no `slots`, the runner answers a batch at once."""

    def at_once(harness, items, split):
        try:
            yield dict(enumerate(answer(item.data) for item in items))
        except Exception as error:
            yield dict(enumerate(lost_to(error, len(items), SETTINGS)))

    runner = PoolRunner(lambda harness, item: answer(item.data), slots) if slots else at_once
    ledger = Ledger(database or Database.write(None, "search"), runner, SETTINGS, Limits(**limits))
    ledger.resume(SETUP)
    ledger.step = step
    ledger.register(SEED, SETUP.seed)
    return ledger


def run(ledger, items, split="train", candidate=SEED):
    return [rollout.score for rollout in ledger.run(candidate, ITEMS[items], split, "draw")]


def unused(number):
    raise AssertionError("A rollout was paid for twice.")


def varied(number):
    return {3: Rollout(None, "No sandbox."), 5: Crashed(0, "Exit 1.")}.get(number, Rollout(1, usd=number / 7))


def standing(ledger):
    budget = ledger.budget
    prices = [(price.count, price.mean, price.typical) for price in (budget.rollout_price, budget.patch_price)]
    unavailable = set(ledger._tally.unavailable)
    return budget.spent, round(budget.usd, 9), budget.left, prices, unavailable, dict(ledger.harnesses)


def take_step(ledger, step, numbers):
    ledger.step = step
    ledger.register(name := f"c{step % 2}", {"p": name}, SEED)
    with suppress(OverBudget, Paused):
        ledger.journal.once("patch", str(step), lambda: ({"usd": step / 3}, step / 3))
        ledger.run(name, [ITEMS[number] for number in [0, *numbers]], "train", "patch")
    ledger.settle()


@effort(deadline=None, max_examples=25, derandomize=True)
@example([[], [3]], 1.0)
@given(st.lists(st.lists(st.integers(0, 7), max_size=5), min_size=1, max_size=6), st.floats(1, 20))
def test_a_ledger_resumed_at_every_step_stands_and_buys_as_an_unbroken_one(steps, usd):
    whole, broken = Database.write(None, "search"), Database.write(None, "search")
    unbroken = opened(varied, whole, usd=usd)
    for step, numbers in enumerate(steps):
        take_step(unbroken, step, numbers)
        take_step(opened(varied, broken, step=step, usd=usd), step, numbers)
        assert standing(opened(unused, broken, step=step + 1, usd=usd)) == standing(unbroken)
        assert unbroken.budget.usd == pytest.approx(unbroken.journal.recorded_usd)
    sql = "SELECT slot, score, usd FROM rollouts"
    assert list(map(tuple, broken.query(sql))) == list(map(tuple, whole.query(sql)))


def test_a_half_done_step_finds_its_rollouts_and_settles_those_it_does_not_ask_for():
    first = opened(varied, database := Database.write(None, "search"))
    run(first, slice(2))
    first.settle()
    first.step = 1
    run(first, slice(3))
    first.journal.once("model call", "key", lambda: ("reply", 2.0))
    again = opened(unused, database, step=1)
    assert again.budget.spent == 2
    run(again, slice(1))
    assert again.budget.spent == 3 and again.budget.usd == pytest.approx(1 / 7)
    assert [row.item for row in again.unsettled()] == ["0", "1", "2"]
    assert [row.item for row in again.unsettled(asked_only=True)] == ["0"]
    again.settle()
    assert standing(again) == standing(first)
    assert not again.unsettled() and standing(opened(unused, database)) == standing(first)


def test_a_test_is_paid_for_once_and_its_cost_includes_earlier_winners():
    ledger = opened(lambda number: Rollout(1, usd=0.5), database := Database.write(None, "search"))
    for name in ("earlier", "later"):
        ledger.register(name, {"p": name})
        run(ledger, slice(4), "test", name)
        ledger.settle()
    run(ledger, slice(4), "test", "later")
    assert run(opened(unused, database, step=1), slice(4), "test", "later") == [1] * 4
    assert cost_of_tests(database) == (8, 4) and not ledger.budget.spent


def test_an_item_that_was_given_up_costs_one_try_and_can_come_back():
    database = Database.write(None, "search")
    first = opened(varied, database)
    assert run(first, slice(4)) == [1, 1, 1, None]
    first.settle()
    still_down = opened(varied, database, step=1)
    assert run(still_down, slice(3, 4)) == [None] and still_down.budget.spent == first.budget.spent + 1
    still_down.settle()
    answers = iter([Rollout(1), Rollout(None, "No sandbox."), Rollout(1)])
    later = opened(lambda number: next(answers), database, step=2)
    assert run(later, slice(3, 4)) == [1]
    assert run(later, slice(3, 4)) == [1], "once it has scored, its outages are retried again"


@pytest.mark.parametrize("slots", [1, 4])
def test_no_rollout_starts_past_the_ceiling_when_prices_jump_inside_a_batch(slots):
    paid = []
    ledger = opened(
        lambda number: paid.append(usd := 0.01 if number < 100 else 1) or Rollout(1, usd=usd), usd=5, slots=slots
    )
    with pytest.raises(OverBudget):
        run(ledger, slice(300))
    assert 4 <= sum(paid) <= 5 + slots - 1 + 1e-9
    assert (ledger.budget.spent, ledger.budget.usd) == (len(paid), pytest.approx(sum(paid)))


@pytest.mark.parametrize("slots", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_rare_dear_rollouts_strand_little_and_none_starts_late(slots, seed):
    chance, paid = random.Random(seed), []

    def answer(number):
        paid.append(1 if chance.random() < 1 / 30 else 0.01)
        return Rollout(1, usd=paid[-1])

    ledger = opened(answer, slots=slots, usd=6)
    with suppress(OverBudget):
        while ledger.budget.left >= 20:
            run(ledger, slice(20))
    assert sum(paid) >= 0.8 * 6 and sum(paid[:-1]) < 6


@pytest.mark.parametrize("kind", [Crashed, Unfinished])
def test_a_crash_or_timeout_is_charged_the_usual_price(kind):
    ledger = opened(lambda number: kind(0, "It broke.") if number == 2 else Rollout(1, usd=0.25), usd=9)
    assert run(ledger, slice(4)) == [1, 1, 0, 1]
    assert (ledger.budget.spent, ledger.budget.usd, ledger.budget.rollout_price.count) == (4, 1, 3)


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("kind", [Crashed, Unfinished])
@pytest.mark.parametrize(("breaks_at", "split"), [(10, "train"), (20, "train"), (59, "train"), (20, "test")])
def test_crashing_on_everything_after_working_is_a_pause_and_no_score(breaks_at, split, kind, slots):
    calls, database = count(), Database.write(None, "search")

    def both(ledger):
        return run(ledger, slice(20)) + run(ledger, slice(20, 60), split)

    for _ in range(2):  # Running again before it is mended must not score them either.
        ledger = opened(
            lambda _: Rollout(1) if next(calls) < breaks_at else kind(0, "Unheard of."), database, slots=slots
        )
        with pytest.raises(Paused, match="Unheard of"):
            both(ledger)
    assert next(calls) < breaks_at + 40
    assert both(opened(lambda number: Rollout(1), database)) == [1] * 60


def test_crashes_that_are_the_candidates_own_are_scored_for_few_probes():
    ledger = opened(lambda number: Rollout(1) if number < 5 else Crashed(0, "Exit 1."))
    assert run(ledger, slice(100)) == [1] * 5 + [0] * 95
    assert 100 < (spent := ledger.budget.spent) <= 107
    run(ledger, slice(5, 100))
    assert ledger.budget.spent == spent + 95


def test_a_crash_that_the_budget_leaves_no_probe_for_is_no_score():
    ledger = opened(lambda number: Rollout(1) if number < 2 else Crashed(0, "Exit 1."), rollouts=3)
    with pytest.raises(OverBudget):
        run(ledger, slice(3))
    assert [row.score for row in ledger.table.scored()] == [1, 1] and ledger.budget.spent == 3


@pytest.mark.parametrize("refused_at", [0, 5])
def test_a_refused_account_pauses_at_once_and_leaves_nothing_behind(refused_at):
    calls, database = count(), Database.write(None, "search")
    with pytest.raises(Refused, match=r"refused the account.*balance is too low.*Check its credit"):
        run(opened(lambda number: Rollout(1) if next(calls) < refused_at else NO_CREDIT, database), slice(20))
    assert next(calls) == refused_at + 2
    assert run(mended := opened(lambda number: Rollout(1), database, rollouts=20), slice(20)) == [1] * 20
    assert mended.budget.spent == 20


@pytest.mark.parametrize("slots", [0, 1])
@pytest.mark.parametrize("forbidden", [0, 2])
def test_one_item_that_is_refused_does_not_stop_the_run(forbidden, slots):
    refused = Rollout(None, "HTTPError: 403 Client Error: Forbidden for url")
    scores = run(opened(lambda number: refused if number == forbidden else Rollout(1), slots=slots), slice(4))
    assert scores == [None if number == forbidden else 1 for number in range(4)]


def test_too_long_a_prompt_is_a_failure_even_of_the_seed():
    def answer(number):
        if number == 1:
            raise ValueError("This model's maximum context length is 8192 tokens.")
        return Rollout(1)

    assert run(opened(answer, slots=0), slice(3)) == [1, 0, 1]


def test_a_command_whose_key_is_refused_says_so(tmp_path):
    script = "import urllib.error; raise urllib.error.HTTPError('', 401, 'Unauthorized', None, None)"
    command = UserRollout(Command((sys.executable, "-S", "-c", script), tmp_path))
    with pytest.raises(Refused, match=r"refused the key.*HTTP Error 401"):
        run(opened(lambda number: command(SETUP.seed, ITEMS[number])), slice(9))


def test_a_rollouts_tags_are_read_back():
    ledger = opened(lambda number: Rollout(0, tags=[" time zone"]))
    [new] = ledger.run(SEED, ITEMS[:1], "train", "draw")
    assert new.tags == ledger.read(new.slot).tags == ("time zone",)
