import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.bandit.arms import Arm, Situation
from curricle.bandit.published import (
    ORDERS,
    draw_schedule,
    ema_priority,
    persistence,
    softmax_odds,
    ucb_air,
    uniform_priority,
)


def situation(arms=1, step=1, executed=0):
    return Situation(step, [Arm(str(i), "", ("s",)) for i in range(arms)], 10, 10, executed)


def test_softmax_with_a_floor():
    share = math.e / (1 + math.e)
    assert softmax_odds({"a": 0.65, "b": 0.5}, 0.15, 0.1) == pytest.approx(
        {"a": 0.1 + 0.8 * share, "b": 0.1 + 0.8 * (1 - share)}
    )
    assert softmax_odds({"a": 1, "b": 0}, 0.15, 0.7) == {"a": 0.5, "b": 0.5}


@settings(deadline=None)
@given(st.dictionaries(st.text(), st.floats(0, 1), min_size=1), st.floats(1e-9, 10), st.floats(0, 1))
def test_odds_sum_to_one_respect_the_floor_and_follow_the_values(values, temperature, floor):
    odds = softmax_odds(values, temperature, floor)
    assert sum(odds.values()) == pytest.approx(1)
    assert min(odds.values()) >= min(floor, 1 / len(values))
    assert [odds[arm] for arm in sorted(values, key=values.get)] == sorted(odds.values())


def test_persistence_starts_at_one_and_moves_by_its_rate():
    fresh, fading = Arm("a", "", ("s",)), Arm("b", "", ("s",), observations=(0.0, 0.5))
    assert persistence(fresh, 0.1) == 1
    assert persistence(fading, 0.1) == pytest.approx(0.86)
    odds = ema_priority(0.1, 0.14, 0.0)(Situation(1, [fresh, fading], 0, 1))
    assert odds["a"].probability / odds["b"].probability == pytest.approx(math.e)


def test_uniform_priority():
    assert [odds.probability for odds in uniform_priority(situation(4)).values()] == [0.25] * 4


def test_the_schedule_draws_at_every_fifth_step():
    assert [step for step in range(1, 13) if draw_schedule(5)(situation(step=step)).action == "draw"] == [1, 6, 11]


@pytest.mark.parametrize(("executed", "arms", "action"), [(31, 8, "pull"), (32, 8, "draw"), (32, 9, "pull")])
def test_ucb_air_draws_while_arms_are_few_for_the_executions(executed, arms, action):
    assert ucb_air(0.6)(situation(arms, executed=executed)).action == action


@pytest.mark.parametrize(
    ("name", "expected"), [("shuffled", "adcbe"), ("category-accuracy", "dbeac"), ("scenario-accuracy", "cbeda")]
)
def test_orders_go_from_easy_to_hard_and_an_outage_is_no_zero(name, expected):
    categories = {"a": "mail", "c": "mail", "b": "files", "d": "files", "e": "chat"}
    assert "".join(ORDERS[name](list("adcbe"), categories, {"a": 0, "b": 1, "c": 1, "d": 0.5})) == expected
