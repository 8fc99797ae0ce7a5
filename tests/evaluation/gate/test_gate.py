import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle import Outage, compare
from curricle.core.errors import InputError


def recorded(pairs, **options):
    return compare(
        {t: old for t, (old, _) in enumerate(pairs)}, {t: new for t, (_, new) in enumerate(pairs)}, **options
    )


def live(old, new, **options):
    return compare(
        old, new, tasks=range(len(old)), evaluate=lambda scores, tasks: [scores[t] for t in tasks], **options
    )


def noisy_pair(seed, tasks, gain=0.0):
    rng = np.random.default_rng(seed)
    chance = rng.uniform(0.1, 0.7, tasks)
    return rng.random(tasks) < chance, rng.random(tasks) < chance + gain


def test_equal_candidates_are_accepted_in_at_most_5_percent_of_2000_runs():
    verdicts = [live(*noisy_pair(seed, 60), round_size=2, seed=seed).verdict for seed in range(2000)]
    assert 0 < verdicts.count("accept") <= 100
    assert 0 < verdicts.count("reject") <= 100


def test_many_small_gains_do_not_outweigh_rare_collapses():
    rng = np.random.default_rng(0)
    runs = [live([0.9] * 100, rng.choice([1.0, 0.0], 100, p=[0.9, 0.1]), seed=seed) for seed in range(300)]
    assert sum(run.verdict == "accept" for run in runs) <= 15


def test_a_clear_difference_is_found_on_a_fraction_of_the_tasks():
    pairs = [noisy_pair(seed, 300, gain=0.3) for seed in range(30)]
    better, worse = [live(old, new) for old, new in pairs], [live(new, old) for old, new in pairs]
    assert {run.verdict for run in better} == {"accept"}
    assert {run.verdict for run in worse} == {"reject"}
    assert np.mean([run.rollouts for run in better]) < 150
    assert np.mean([run.low <= 0.3 <= run.high for run in better]) >= 0.9


def test_it_gives_up_on_a_hopeless_comparison_unless_told_not_to():
    same = [1, 0] * 100
    assert live(same, same).verdict == "undecided"
    assert live(same, same).rollouts < 400
    assert live(same, same, early_stop=False).rollouts == 400


def test_both_run_on_the_same_tasks_and_every_rollout_is_counted():
    calls = {"old": [], "new": []}

    def evaluate(candidate, tasks):
        calls[candidate] += tasks
        return [float(candidate == "new")] * len(tasks)

    result = compare("old", "new", tasks=range(100), evaluate=evaluate, repeats=3, round_size=4)
    assert calls["old"] == calls["new"]
    assert (result.tasks, result.rollouts) == (len(set(calls["old"])), 2 * len(calls["old"])) == (8, 48)


def test_the_seed_fixes_the_result_and_the_order_of_the_pool_cannot_bias_it():
    old, new = [0] * 20 + [1] * 80, [1] * 20 + [0] * 80
    assert live(old, new, seed=3) == live(old, new, seed=3) != live(old, new, seed=4)
    assert live(old, new).verdict == "reject"


def test_a_live_verdict_is_the_verdict_on_its_record():
    old, new = noisy_pair(0, 80, gain=0.2)
    assert live(old, new, early_stop=False) == recorded(list(zip(old, new, strict=True)))


def test_repeats_of_one_task_are_not_many_tasks():
    result = compare({"a": [0] * 50}, {"a": [1] * 50})
    assert (result.verdict, result.tasks, result.rollouts) == ("undecided", 1, 100)
    assert "too few tasks" in result.reason


def test_missing_scores_block_a_verdict_that_they_could_overturn():
    wins = [(0, 1)] * 10
    assert recorded(wins).verdict == recorded([*wins, *[(0, None)] * 10]).verdict == "accept"
    result = recorded([*wins, *[(1, None)] * 10])
    assert (result.verdict, result.difference, result.coverage) == ("undecided", 1, 0.5)
    assert (result.worst_case, result.best_case) == (0, 0.5)
    assert "missing on 10 of 20" in result.reason


def test_an_absent_task_and_a_nan_are_missing_scores():
    old = dict.fromkeys("abc", 1)
    for new in ({"a": 1, "b": 1}, {"a": 1, "b": 1, "c": math.nan}):
        result = compare(old, new)
        assert (result.tasks, result.coverage, result.worst_case) == (3, 2 / 3, -1 / 3)


def test_a_dead_endpoint_is_undecided_and_stops_early():
    def evaluate(candidate, tasks):
        if candidate == "new":
            raise Outage("503")
        return [t % 2 for t in tasks]

    result = compare("old", "new", tasks=range(200), evaluate=evaluate)
    assert (result.verdict, result.difference, result.coverage) == ("undecided", None, 0)
    assert result.tasks <= 20


def test_other_exceptions_propagate():
    with pytest.raises(ZeroDivisionError):
        compare("old", "new", tasks=[1], evaluate=lambda *_: 1 / 0)


score = st.none() | st.floats(0, 1)
tables = st.builds(
    lambda pairs, wins: pairs + [(0, 1)] * wins, st.lists(st.tuples(score, score), min_size=1), st.integers(0, 25)
)


@settings(deadline=None)
@given(tables, st.integers())
def test_order_does_not_matter_and_swapping_mirrors(pairs, seed):
    result = recorded(pairs)
    shuffled = random.Random(seed).sample(list(enumerate(pairs)), len(pairs))
    assert compare({t: old for t, (old, _) in shuffled}, {t: new for t, (_, new) in shuffled}) == result
    swapped = recorded([(new, old) for old, new in pairs])
    assert (swapped.low, swapped.high) == (-result.high, -result.low)
    assert (result.verdict == "accept") == (result.low > 0) == (swapped.verdict == "reject")
    assert -1 <= result.low <= result.worst_case <= result.best_case <= result.high <= 1


@settings(deadline=None)
@given(tables, st.data())
def test_no_filling_of_the_blanks_overturns_a_verdict(pairs, data):
    result = recorded(pairs)
    filled = recorded([[data.draw(st.floats(0, 1)) if s is None else s for s in pair] for pair in pairs])
    assert result.verdict in ("undecided", filled.verdict)
    assert result.low - 1e-9 <= filled.low <= filled.high <= result.high + 1e-9


def passes(candidate, tasks):
    return [1] * len(tasks)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ({"a": 1}, {"a": 85}, {}, "new score of task 'a' is 85"),
        ({"a": "1"}, {"a": 1}, {}, "old score of task 'a' is '1'"),
        ({"a": 1}, {"b": 1}, {}, "no task in common"),
        ({}, {"a": 1}, {}, "old scores are empty"),
        ([1], [1], {}, "dict from task to score"),
        ({"a": 1}, {"a": 1}, {"alpha": 0.95}, "alpha is 0.95"),
        ("x", "y", {"tasks": ["a"]}, "give both"),
        ("x", "y", {"tasks": [], "evaluate": passes}, "at least one task"),
        ("x", "y", {"tasks": ["a", "a"], "evaluate": passes}, "listed 2 times"),
        ("x", "y", {"tasks": ["a"], "evaluate": passes, "repeats": 0}, "repeats is 0"),
        ("x", "y", {"tasks": ["a"], "evaluate": lambda *_: [1, 1]}, "2 scores for 1 tasks"),
        ("x", "y", {"tasks": ["a"], "evaluate": lambda *_: 1.0}, "returned a float"),
    ],
)
def test_bad_input_names_its_cause(old, new, options, message):
    with pytest.raises(InputError, match=message):
        compare(old, new, **options)
