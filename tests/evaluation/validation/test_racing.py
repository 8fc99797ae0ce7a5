"""The default method, on seeded simulations."""

import numpy as np
import pytest
from score_tables import Search, ladder, lineage
from threadpoolctl import threadpool_info, threadpool_limits

from curricle import Validator

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("kind", [{}, {"noisy": True}, {"graded": True}])
def test_estimates_beat_a_uniform_sample_and_intervals_cover(kind):
    errors, covered = {"default": [], "uniform": []}, []
    for seed in range(10):
        for method in errors:
            search = lineage(seed, **kind)
            estimates = search.play(search.validator(method=method, early_stop=False, seed=seed))
            for estimate, truth in list(zip(estimates, search.truth.values(), strict=True))[1:]:
                errors[method].append((estimate.mean - truth) ** 2)
                covered += [estimate.low <= truth <= estimate.high] * (method == "default")
    assert np.mean(errors["default"]) < np.mean(errors["uniform"]) / 2
    assert np.mean(covered) >= 0.9


def test_racing_halves_the_regret_of_task_coevolve():
    regret = {"default": 0, "difference": 0}
    for seed in range(15):
        for method in regret:
            search = lineage(seed)
            validator = search.validator(method=method, seed=seed)
            search.play(validator, full=2)
            regret[method] += max(search.truth.values()) - search.truth[validator.select()]
    assert regret["default"] < regret["difference"] / 2


def test_losers_are_dropped_and_their_savings_go_to_the_close_call():
    search = ladder([0.6, 0.0, 0.05, 0.7, 0.1, 0.69, 0.0, 0.05])
    validator = search.validator()
    search.play(validator)
    validator.select()
    losers, contenders = ([len(search.asked(f"c{c}")) for c in some] for some in ((1, 2, 4, 6, 7), (3, 5)))
    assert np.mean(losers) < 20 <= min(contenders)


def test_without_early_stop_each_share_goes_to_its_candidate():
    search = ladder([0.6, 0.0, 0.7, 0.69])
    validator = search.validator(early_stop=False, noisy=None)
    search.play(validator)
    validator.select()
    assert [len(search.asked(name)) for name in search.names] == [100, 20, 20, 20]


def test_first_round_gives_an_unbiased_horvitz_thompson_figure():
    figures = []
    for seed in range(150):
        search = ladder([0.3, 0.6], tasks=30)
        figures.append(search.play(search.validator(fraction=1, seed=seed, pinned=["t0"]))[1].horvitz_thompson)
    assert np.mean(figures) == pytest.approx(0.6, abs=3 * np.std(figures) / 150**0.5)


def test_noise_free_scores_on_every_task_are_exact_and_end_the_run_off():
    search = ladder([0.5, 0.52, 0.51])
    validator = search.validator()
    search.play(validator)
    for name in search.names:
        estimate = validator.score(name, full=True)
        assert estimate.low == estimate.high == pytest.approx(search.truth[name])
    assert validator.select(limit=100) == "c1"
    assert validator.spent == 300


def test_run_off_repeats_noisy_tasks_until_the_better_candidate_shows():
    wins = 0
    for seed in range(10):
        search = Search([[0.45] * 10, [0.6] * 10], noisy=True, seed=seed)
        validator = search.validator(seed=seed)
        search.play(validator, full=2)
        wins += validator.select(limit=400) == "c1"
        assert 20 < validator.spent <= 420
    assert wins >= 9


def test_equal_candidates_are_not_told_apart_once_repeats_have_averaged_their_noise_away():
    told_apart = 0
    for seed in range(20):
        search = Search([[0.5] * 10] * 2, noisy=True, seed=seed)
        validator = search.validator(seed=seed)
        for _ in range(20):
            search.play(validator, full=2)
        gap = validator.difference("c1", "c0")
        told_apart += not gap.low <= 0 <= gap.high
        assert gap.sd > 0.02  # That of two plain means of 200 tosses is 0.05.
    assert told_apart <= 1


def test_a_candidate_that_only_meets_outages_does_not_drain_the_bank():
    search = lineage(0, candidates=12)
    validator = Validator(search.tasks, lambda c, tasks: [None] * len(tasks) if c == "down" else search(c, tasks))
    search.play(validator)
    assert validator.score("down").rollouts <= 0.2 * len(search.tasks)


@pytest.mark.parametrize("noisy", [True, False])
def test_finds_out_whether_scores_are_noisy(noisy):
    for seed in range(5):
        search = lineage(seed, noisy=noisy)
        validator = search.validator(noisy=None, seed=seed)
        assert validator.noisy is None
        search.play(validator)
        assert validator.noisy is noisy
        if not noisy:
            validator.select()
            repeats = sum(len(runs) - 1 for by_task in validator.scores.values() for runs in by_task.values())
            assert repeats <= 20


def test_a_child_is_expected_to_score_like_its_parent():
    search = ladder([0.2, 0.8, 0.5, 0.5])
    validator = search.validator()
    validator.score("c0", full=True)
    validator.score("c1", full=True)
    assert validator.score("c2", "c0", share=0).mean < 0.4 < 0.6 < validator.score("c3", "c1", share=0).mean
    assert validator.spent == 200


def test_expected_gain_is_a_prior_that_scores_overrule():
    search = ladder([0.5, 0.2])
    validator = search.validator(early_stop=False)
    validator.score("c0", full=True)
    validator.score("c1", "c0", share=0, expected_gain=(0.1, 0.1))
    gain = validator.difference("c1", "c0")
    assert (gain.mean, gain.sd) == pytest.approx((0.1, 0.1), abs=0.03)
    assert validator.leader() == "c1"
    assert validator.select(limit=40) == "c0"
    assert validator.estimate("c1").horvitz_thompson is not None


@pytest.mark.parametrize("score", [0.0, 1.0, 0.37])
@pytest.mark.parametrize("noisy", [True, False])
def test_intervals_hold_when_every_score_is_the_same(score, noisy):
    search = Search(np.full((6, 50), score), [None, 0, 1, 2, 3, 4])
    for estimate in search.play(search.validator(noisy=noisy)):
        assert estimate.low - 1e-9 <= score <= estimate.high + 1e-9
        assert estimate.mean == pytest.approx(score, abs=0.06)


def test_a_broken_candidate_is_seen_as_broken():
    search = ladder([0.6, 0.62, 0.58, 0.6, 0.0, 0.61])
    estimates = search.play(search.validator(early_stop=False))
    assert estimates[4].low == 0
    assert estimates[4].mean < 0.15
    assert estimates[5].mean == pytest.approx(0.61, abs=0.08)


def test_a_broken_candidate_is_seen_as_broken_whatever_gain_was_expected():
    search = ladder([0.6, 0.0])
    validator = search.validator(early_stop=False, noisy=True)
    validator.score("c0", full=True)
    assert validator.score("c1", "c0", expected_gain=(0.02, 0.02)).mean < 0.15


@pytest.mark.parametrize("seed", range(5))
def test_children_that_all_fail_do_not_drag_their_parent_down(seed):
    search = ladder([1.0] + [0.0] * 7, tasks=18)
    validator = search.validator(early_stop=False, noisy=None, seed=seed)
    validator.score("c0", share=4)
    for child in search.names[1:]:
        validator.score(child, "c0", share=4, expected_gain=(0.03, 0.04))
    validator.score("c0", share=6)
    assert validator.estimate("c0").mean > 0.8
    assert validator.difference("c7", "c0").high < -0.3


@pytest.mark.parametrize("graded", [False, True])
def test_a_candidate_unlike_its_relatives_is_judged_by_its_own_scores(graded):
    chosen = covered = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        table = rng.random(80) + rng.normal(0, 0.05, (8, 80))
        table[5] = rng.random(80) + 0.3
        search = Search((table - 0.2).clip(0, 1) if graded else table > 0.7, [None] + [0] * 7)
        validator = search.validator(seed=seed)
        search.play(validator)
        chosen += validator.select() == "c5"
        covered += validator.estimate("c5").low <= search.truth["c5"] <= validator.estimate("c5").high
    assert min(chosen, covered) >= 12


@pytest.mark.parametrize("kind", [{}, {"graded": True}])
@pytest.mark.parametrize(("low", "span"), [(0.7, 0.2), (0.001, 0.004)])
def test_rescaling_all_scores_changes_no_rollout_and_rescales_the_estimates(kind, low, span):
    def play(low, span):
        search = lineage(0, candidates=6, **kind)
        search.expected = low + span * search.expected
        validator = search.validator()
        search.play(validator)
        estimate = validator.estimate(validator.select(limit=12))
        return search.calls, [(estimate.mean - low) / span, estimate.sd / span]

    (calls, figures), (rescaled_calls, rescaled_figures) = play(0, 1), play(low, span)
    assert rescaled_calls == calls
    assert rescaled_figures == pytest.approx(figures, abs=1e-6)


def test_follows_a_long_chain_on_a_few_tasks_each():
    rng = np.random.default_rng(0)
    fixed_at = rng.uniform(-40, 160, 100)
    search = Search([fixed_at < c for c in range(120)], [None, *range(119)])
    validator = search.validator(noisy=None, early_stop=False)
    estimates = search.play(validator, full=0, share=5)

    truth = np.array(list(search.truth.values()))
    assert np.mean([e.low <= true <= e.high for e, true in zip(estimates, truth, strict=True)]) >= 0.9
    assert np.abs([e.mean for e in estimates] - truth)[40:].mean() < 0.06
    assert validator.difference("c119", "c0").low > 0.3
    assert search.truth[validator.select(limit=50)] > truth.max() - 0.05


def test_intervals_hold_over_many_candidates_run_in_full():
    search = Search(np.linspace(0.2, 0.8, 48)[:, None] * np.ones(40), noisy=True)
    validator = search.validator()
    search.play(validator, full=len(search.names))
    estimates = [validator.estimate(name) for name in search.names]
    assert np.mean([e.low <= search.truth[n] <= e.high for n, e in zip(search.names, estimates, strict=True)]) >= 0.9
    assert estimates[0].high < 0.45


def test_costs_steer_toward_cheap_tasks_and_cap_the_bill():
    bills = {}
    for told in (False, True):
        search = lineage(0)
        costs = {
            task: 1 + 9 * (np.ptp(column) > 0) for task, column in zip(search.tasks, search.expected.T, strict=True)
        }
        validator = search.validator(costs=costs if told else None)
        search.play(validator, full=0)
        validator.select()
        bills[told] = sum(costs[task] for task in search.asked())
    assert bills[True] <= 12 * 0.2 * sum(costs.values()) + 1e-3
    assert bills[True] < 0.8 * bills[False]


def test_select_keeps_to_its_limit_its_candidates_and_its_round_size():
    search = lineage(0, noisy=True)
    validator = search.validator(round_size=4)
    search.play(validator)
    search.calls.clear()
    assert validator.select(limit=18, among=["c10", "c11"]) in ("c10", "c11")
    assert [len(tasks) for _, tasks in search.calls] == [4, 4, 4, 4, 2]
    assert {name for name, _ in search.calls} <= {"c10", "c11"}


def test_run_off_gives_up_when_everything_is_an_outage():
    search, down = lineage(0, candidates=3, noisy=True), False
    validator = Validator(
        search.tasks, lambda c, tasks: [None] * len(tasks) if down else search(c, tasks), round_size=5
    )
    search.play(validator)
    leader, before, down = validator.leader(), validator.spent, True
    assert validator.select(limit=10_000) == leader
    assert validator.spent - before <= 3 * 3 * 5


def test_evaluate_keeps_the_callers_thread_pools():
    search, seen = lineage(0, candidates=3), []

    def evaluate(candidate, tasks):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return search(candidate, tasks)

    with threadpool_limits(2, user_api="blas"):
        search.play(Validator(search.tasks, evaluate))
    assert set(seen) == {2}
