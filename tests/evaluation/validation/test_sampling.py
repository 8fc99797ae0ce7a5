"""Sampling designs and estimators. Unbiasedness is proved by listing every sample of a small pool."""

from collections import defaultdict
from itertools import pairwise, permutations
from math import factorial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.evaluation.validation import estimators, sampling
from curricle.evaluation.validation.sampling import Sample

WEIGHTS = np.array([0.1, 1.1, 0.6, 3.0, 0.25])
SCORES = np.array([1.0, 0.0, 0.4, 1.0, 0.7])
ANCHORS = np.array([0.9, 0.5, 0.0, 0.6, 1.0])


def exact_design(weights, size):
    """Every sample with its probability: all orders, and every stretch of starts that gives the same tasks."""
    probabilities, design = sampling.inclusion_probabilities(weights, size), defaultdict(float)
    for order in map(np.array, permutations(range(len(weights)))):
        for low, high in pairwise(sorted({0.0, 1.0, *np.cumsum(probabilities[order]) % 1})):
            tasks = order[sampling.systematic(probabilities[order], (low + high) / 2)]
            design[tuple(sorted(tasks))] += (high - low) / factorial(len(weights))
    return design


def sequential_design(weights, size):
    design = defaultdict(float)
    for order in map(list, permutations(range(len(weights)), size)):
        remaining = weights.sum() - np.cumsum(weights[order]) + weights[order]
        design[tuple(sorted(order))] += np.prod(weights[order] / remaining)
    return design


def inclusion(design, pool):
    return np.array([sum(chance for tasks, chance in design.items() if task in tasks) for task in range(pool)])


def expectation(design, probabilities, estimator):
    samples = ((Sample(np.array(tasks), probabilities[list(tasks)]), chance) for tasks, chance in design.items())
    return sum(chance * estimator(sample) for sample, chance in samples)


@settings(deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.floats(0.01, 10), st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=5), st.data())
def test_exact_design_is_unbiased_on_any_small_pool(pool, data):
    weights, scores, anchors = np.array(pool).T
    size = data.draw(st.integers(1, len(pool)))
    design, stated = exact_design(weights, size), sampling.inclusion_probabilities(weights, size)

    assert all(len(set(tasks)) == size for tasks in design)
    assert inclusion(design, len(pool)) == pytest.approx(stated, abs=1e-9)
    for estimator in (
        lambda s: estimators.horvitz_thompson(s, scores[s.tasks], len(pool))[0],
        lambda s: estimators.anchored_difference(s, scores[s.tasks], anchors)[0],
    ):
        assert expectation(design, stated, estimator) == pytest.approx(scores.mean(), abs=1e-8)


def test_published_design_is_unbiased_given_its_true_probabilities_but_hajek_is_not():
    design = sequential_design(WEIGHTS, 2)
    true = inclusion(design, 5)

    def bias(estimator):
        return expectation(design, true, lambda s: estimator(s, SCORES[s.tasks])[0]) - SCORES.mean()

    assert bias(lambda s, x: estimators.horvitz_thompson(s, x, 5)) == pytest.approx(0, abs=1e-12)
    assert bias(lambda s, x: estimators.anchored_difference(s, x, ANCHORS)) == pytest.approx(0, abs=1e-12)
    assert abs(bias(estimators.hajek)) > 0.05


def test_pinned_tasks_keep_the_figure_unbiased():
    pinned, others = np.array([1]), np.array([0, 2, 3, 4])

    def figure(drawn):
        sample = sampling.around_pinned(pinned, others, drawn)
        return estimators.horvitz_thompson(sample, SCORES[sample.tasks], 5)[0]

    stated = sampling.inclusion_probabilities(WEIGHTS[others], 2)
    assert expectation(exact_design(WEIGHTS[others], 2), stated, figure) == pytest.approx(SCORES.mean())


@pytest.mark.parametrize(
    ("draw", "design"), [(sampling.exact_sample, exact_design), (sampling.sequential_sample, sequential_design)]
)
def test_draws_follow_the_enumerated_design(draw, design):
    rng, true = np.random.default_rng(0), inclusion(design(WEIGHTS, 2), 5)
    samples = [draw(WEIGHTS, 2, rng) for _ in range(1000)]

    frequency = np.bincount(np.concatenate([sample.tasks for sample in samples])) / 1000
    assert frequency == pytest.approx(true, abs=4 * 0.5 / 1000**0.5)
    assert samples[0].probabilities == pytest.approx(true[samples[0].tasks], abs=4 * 0.5 / 4000**0.5)


def test_horvitz_thompson_standard_error_matches_its_spread():
    rng = np.random.default_rng(1)
    weights, scores = rng.uniform(0.3, 1, 80), rng.random(80)
    samples = (sampling.exact_sample(weights, 20, rng) for _ in range(2000))
    means, errors = np.array([estimators.horvitz_thompson(s, scores[s.tasks], 80) for s in samples]).T
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(means.std(), rel=0.06)


def test_published_formulas_on_a_worked_example():
    weights = sampling.variance_weights(np.array([0.5, 0.0, 1.0, 0.25]), np.array([4, 1, 25, 4]))
    assert weights == pytest.approx([1.05, 0.6, 0.02, 0.8])

    sample, scores = Sample(np.array([0, 2]), np.array([0.5, 0.25])), np.array([1.0, 0.0])
    assert estimators.hajek(sample, scores) == pytest.approx((1 / 3, (32 / 9) ** 0.5 / 6))
    anchors = np.array([0.5, 1.0, 0.5, 0.0])
    assert estimators.anchored_difference(sample, scores, anchors) == pytest.approx((0.25, 5**0.5 / 4))
