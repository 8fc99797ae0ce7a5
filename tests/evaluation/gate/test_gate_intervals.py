import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from curricle.evaluation.gate.intervals import lower_bound, mean_interval, paired_interval

score = st.none() | st.floats(0, 1)


@pytest.mark.parametrize(("passes", "n"), [(0, 1), (0, 10), (3, 10), (10, 10), (41, 65)])
def test_pass_fail_scores_get_the_clopper_pearson_interval(passes, n):
    exact = binomtest(passes, n).proportion_ci()
    assert mean_interval([1] * passes + [0] * (n - passes)) == pytest.approx((passes / n, exact.low, exact.high))


@pytest.mark.parametrize("alpha", [1e-6, 0.025, 0.4])
@pytest.mark.parametrize(("passes", "n"), [(1, 1), (5, 9), (30_000, 100_000)])
def test_the_bound_is_exact_at_any_size_and_level(alpha, passes, n):
    exact = binomtest(passes, n, alternative="greater").proportion_ci(1 - alpha).low
    assert lower_bound(1.0 * (np.arange(n) < passes), alpha, floor=0) == pytest.approx(exact, abs=1e-7)


def test_the_bound_on_graded_values_is_a_quantile_of_the_bayesian_bootstrap():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0.05, 0.01, 30), 0.6]
    means = rng.dirichlet(np.ones(32), 100_000) @ np.r_[values, -1]
    assert np.mean(means < lower_bound(values, 0.05)) == pytest.approx(0.05, abs=0.003)


def test_identical_results_leave_room_for_a_task_not_yet_seen():
    unseen = 1 - 0.025 ** (1 / 20)
    assert paired_interval([0.7] * 20, [0.7] * 20) == pytest.approx((0, -unseen, unseen))


@pytest.mark.parametrize("n", [3, 12, 80])
@pytest.mark.parametrize(
    ("changes", "chances"),
    [([-1, 0, 1], [0.1, 0.7, 0.2]), ([-1, 0.05], [0.05, 0.95]), ([-0.2, 0, 0.1, 0.9], [0.3, 0.3, 0.35, 0.05])],
)
def test_paired_intervals_cover(n, changes, chances):
    samples = np.random.default_rng(0).choice(changes, (600, n), p=chances)
    _, low, high = np.array([paired_interval(np.maximum(-d, 0), np.maximum(d, 0)) for d in samples]).T
    truth = np.dot(changes, chances)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95


def test_an_outage_widens_the_interval_and_is_not_a_zero():
    mean, low, high = mean_interval([1, 1, 1, 0, None])
    assert (mean, low, high) == (0.75, mean_interval([1, 1, 1, 0, 0])[1], mean_interval([1, 1, 1, 0, 1])[2])
    assert mean_interval([]) == mean_interval([None]) == (0.5, 0, 1)
    assert paired_interval([], []) == paired_interval([None], [None]) == (0, -1, 1)


@settings(deadline=None)
@example([(0.0, 1e-300)])
@given(st.lists(st.tuples(score, score), max_size=30))
def test_intervals_are_ordered_and_in_range(pairs):
    old, new = [a for a, _ in pairs], [b for _, b in pairs]
    mean, low, high = paired_interval(old, new)
    assert -1 <= low <= mean <= high <= 1
    mean, low, high = mean_interval(new)
    assert 0 <= low <= mean <= high <= 1
