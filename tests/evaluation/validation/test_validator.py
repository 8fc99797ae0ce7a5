"""What every method promises, whatever the scores."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from score_tables import Search, ladder, lineage

from curricle import CurricleError, Validator
from curricle.evaluation.validation.validator import METHODS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_method = pytest.mark.parametrize("method", METHODS)


@every_method
def test_finds_a_clear_winner_within_the_allowance(method):
    search = ladder([0.3, 0.2, 0.95, 0.1, 0.35])
    validator = search.validator(method=method, fraction=0.3)
    estimates = search.play(validator, full=2)

    assert validator.select() == "c2"
    assert validator.spent == len(search.asked()) <= (500 if method == "full" else 200 + 3 * 30)
    assert all(0 <= e.low <= e.mean <= e.high <= 1 and e.horvitz_thompson is not None for e in estimates)
    assert estimates[0].horvitz_thompson == pytest.approx(0.3) == estimates[0].mean
    assert validator.difference("c2", "c3").mean == pytest.approx(-validator.difference("c3", "c2").mean)
    assert set(validator.scores["c4"]) == set(search.asked("c4"))


@every_method
def test_same_seed_gives_the_same_run_and_questions_change_nothing(method):
    def run(seed, curious):
        search = lineage(0, candidates=5, noisy=True)
        validator = search.validator(method=method, seed=seed)
        for name in search.names:
            validator.score(name)
            if curious:
                validator.difference(validator.leader(), "c0")
                validator.estimate("c0")
        return validator.select(), search.calls

    assert run(1, curious=False) == run(1, curious=True)
    assert (run(1, curious=False) == run(2, curious=False)) == (method == "full")


@every_method
def test_pinned_tasks_run_each_time_a_candidate_is_scored(method):
    search = lineage(0, candidates=4, noisy=True)
    validator = search.validator(method=method, pinned=["t3", "t41"])
    for name in [*search.names, "c1"]:
        search.calls.clear()
        validator.score(name)
        assert {"t3", "t41"} < set(search.calls[0][1])


@every_method
@pytest.mark.parametrize("lost", [None, float("nan")])
def test_an_outage_is_not_a_zero(method, lost):
    tasks = [f"t{t}" for t in range(100)]

    def evaluate(candidate, asked):
        return [lost if candidate == "dead" or int(task[1:]) % 2 else 0.8 for task in asked]

    validator = Validator(tasks, evaluate, method=method, fraction=0.4, noisy=False)
    dead, seed = validator.score("dead"), validator.score("seed", full=True)

    assert seed.mean == pytest.approx(0.8, abs=0.02)
    assert (seed.rollouts, seed.outages, seed.horvitz_thompson) == (100, 50, pytest.approx(0.8))
    assert dead.horvitz_thompson is None
    assert dead.outages == dead.rollouts > 0
    assert dead.high - dead.low > 0.5
    assert validator.select() == "seed"
    assert validator.scores["dead"] == {}


def test_fixed_reuses_one_subset_and_uniform_does_not():
    for method, subsets in (("fixed", 1), ("uniform", 5)):
        search = lineage(0, candidates=5)
        search.play(search.validator(method=method), full=0)
        assert len({tuple(tasks) for _, tasks in search.calls}) == subsets


@pytest.mark.parametrize("method", ["hajek", "difference", "difference-exact"])
def test_task_coevolve_samples_the_tasks_that_baselines_disagree_on(method):
    search = ladder([0.8] + [1.0] * 2)
    validator = search.validator(method=method)
    search.play(validator, full=2)
    disputed = [task for task in search.asked("c2") if not search.expected[0, int(task[1:])]]
    assert len(disputed) >= 10  # A uniform sample would hold 4.
    validator.select()
    assert validator.spent == 220


def test_presets_give_a_tie_to_the_earliest():
    search = ladder([0.2, 0.5, 0.5])
    validator = search.validator(method="difference")
    search.play(validator, full=3)
    assert validator.select() == "c1"


@settings(deadline=None, max_examples=60)
@given(st.data())
def test_any_run_keeps_to_its_allowance_and_gives_sound_intervals(data):
    size = data.draw(st.integers(1, 25))
    tasks, rng = [f"t{t}" for t in range(size)], np.random.default_rng(data.draw(st.integers(0, 99)))
    values = data.draw(st.lists(st.sampled_from([0, 1, 0.5, 1e-12, 0.999, None]), min_size=1, max_size=4))
    noisy, early_stop = data.draw(st.sampled_from([True, False, None])), data.draw(st.booleans())
    costs = data.draw(st.sampled_from([None, {task: rng.lognormal(0, 2) for task in tasks}]))
    paid = Counter()

    def evaluate(candidate, asked):
        assert len(set(asked)) == len(asked) > 0
        scores = [values[rng.integers(len(values))] for _ in asked]
        paid.update((candidate, task) for task, score in zip(asked, scores, strict=True) if score is not None)
        return scores

    validator = Validator(tasks, evaluate, noisy=noisy, early_stop=early_stop, costs=costs)
    names, allowed = [], 0
    for _ in range(data.draw(st.integers(1, 7))):
        name, share = f"c{data.draw(st.integers(0, len(names)))}", data.draw(st.integers(0, 30))
        parent = data.draw(st.sampled_from([None, *names])) if name not in names else None
        gain = data.draw(st.sampled_from([None, (0.0, 0.0), (-1, 0.5), (0.9, 0.01)])) if parent else None
        full, before = data.draw(st.booleans()), validator.spent
        estimate = validator.score(name, parent, full, share=share, expected_gain=gain)
        names += [name] * (name not in names)
        allowed += validator.spent - before if full else share
        assert 0 <= estimate.low <= estimate.mean <= estimate.high <= 1
        assert np.isfinite(estimate.sd)
        assert validator.spent <= allowed
        assert early_stop or full or validator.spent - before <= share
    assert validator.select() in names
    assert validator.spent <= allowed
    assert noisy is not False or max(paid.values(), default=1) == 1


def test_an_exception_propagates_and_earns_no_allowance():
    search, failures = lineage(0, candidates=4, noisy=True), iter([False, True, True])

    def evaluate(candidate, tasks):
        if next(failures, False):
            raise KeyboardInterrupt
        return search(candidate, tasks)

    validator = Validator(search.tasks, evaluate, noisy=True)
    validator.score("c0", full=True)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            validator.score("c1", "c0")
    validator.score("c1", "c0")
    validator.select()
    assert validator.spent == 60 + 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": []}, "tasks is empty"),
        ({"tasks": "abc"}, "list of ids"),
        ({"tasks": ["a", "b", "a"]}, "'a' is listed 2 times"),
        ({"tasks": [{"id": 1}]}, "must hold ids"),
        ({"evaluate": 3}, "must be a function"),
        ({"fraction": 20}, "at most 1"),
        ({"fraction": float("nan")}, "at most 1"),
        ({"noisy": "yes"}, "None to find out"),
        ({"method": "Hajec"}, "Did you mean 'hajek'"),
        ({"pinned": ["z"]}, "'z' is not among"),
        ({"pinned": ["a"]}, "Pin fewer"),
        ({"costs": {"a": 1}}, "cost of task 'b'"),
        ({"costs": [1, 2]}, "Give a dict"),
        ({"round_size": 0}, "at least 1"),
        ({"seed": -1}, "at least 0"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(CurricleError, match=message):
        Validator(**{"tasks": ["a", "b"], "evaluate": print, **options})


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1], "1 scores for 2 tasks"),
        ([1, 85], "85 on task 'b'"),
        ([float("inf"), 1], "inf on task 'a'"),
        (["1", 1], "'1' on task 'a'"),
        ({"a": 1, "b": 1}, "returned a dict"),
        (None, "returned a NoneType"),
    ],
)
def test_bad_scores_are_named(answer, message):
    with pytest.raises(CurricleError, match=message):
        Validator(["a", "b"], lambda candidate, tasks: answer).score("c", full=True)


def test_bad_calls_are_refused_before_any_rollout():
    search = Search(np.ones((3, 10)))
    validator = search.validator()
    with pytest.raises(CurricleError, match="no candidate"):
        validator.select()
    validator.score("c0", share=0)
    validator.score("c1", share=0)
    for call, message in [
        (lambda: validator.score("c2", parent="typo"), "'typo' has not been scored"),
        (lambda: validator.score("c1", parent="c0"), "another parent"),
        (lambda: validator.score({"prompt": "x"}), "named by a string"),
        (lambda: validator.score("c2", share=1.5), "whole number"),
        (lambda: validator.score("c2", expected_gain=(0, 0.1)), "Give parent too"),
        (lambda: validator.score("c2", "c0", expected_gain=(0, -1)), "standard deviation"),
        (lambda: validator.estimate("c2"), "'c2' has not been scored"),
        (lambda: validator.select(limit=-1), "whole number"),
    ]:
        with pytest.raises(CurricleError, match=message):
            call()
    assert not search.calls
