"""One look at fixed tasks, and the tasks that broke."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from curricle import CurricleError, compare
from curricle.core.records import Item, Rollout, Setup
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize
from curricle.curriculum.settings import Settings


def final(differences, **options):
    old, new = (dict(enumerate(np.maximum(sign * np.asarray(differences), 0))) for sign in (-1, 1))
    return compare(old, new, final=True, **options)


@settings(deadline=None, max_examples=60)
@given(st.integers(1, 40), st.integers(0, 40), st.integers(0, 100), st.sampled_from([0.01, 0.05]))
def test_on_pass_fail_scores_final_is_the_exact_mcnemar_test(wins, losses, ties, alpha):
    better, worse = (binomtest(wins, wins + losses, alternative=side).pvalue < alpha for side in ("greater", "less"))
    verdict = final([1] * wins + [-1] * losses + [0] * ties, alpha=alpha).verdict
    assert verdict == ("accept" if better else "reject" if worse else "undecided")


@pytest.mark.parametrize(("gain", "collapse"), [(0.1, 0.9), (0.02, 0.98)])
def test_final_is_not_fooled_by_small_gains_with_rare_collapses(gain, collapse):
    samples = np.random.default_rng(0).choice([gain, -collapse], (300, 40), p=[collapse, gain])
    assert np.mean([final(sample).verdict == "accept" for sample in samples]) <= 0.05


def test_broken_and_fixed_go_by_any_change_or_by_the_pass_mark():
    old = {"dips": 1, "drops": 0.9, "flaky": [1, 1], "rises": 0.2, "same": [0.1, 0.2], "lost": 1, "hopeless": 0}
    new = {"dips": 0.9, "drops": 0.1, "flaky": [1, 0], "rises": 0.8, "same": 0.15, "lost": None, "added": 0}
    result = compare(old, new)
    assert (result.broken, result.fixed, result.unchecked) == (["drops", "flaky", "dips"], ["rises"], ["lost"])
    assert compare(old, new, pass_mark=0.5).broken == ["drops"]
    assert [compare(old, new, max_broken=limit).verdict for limit in (2, 3)] == ["reject", "undecided"]


@pytest.mark.parametrize(("option", "verdict"), [({"final": True}, "accept"), ({"max_broken": 0}, "reject")])
def test_a_final_look_or_a_limit_runs_every_task(option, verdict):
    def evaluate(candidate, tasks):
        return [(candidate == "new") != (task == 7) for task in tasks]

    result = compare("old", "new", tasks=range(60), evaluate=evaluate, **option)
    assert (result.verdict, result.tasks, result.broken) == (verdict, 60, [7])


@pytest.mark.parametrize("option", [{"max_broken": -1}, {"max_broken": 0.5}, {"pass_mark": 50}])
def test_bad_options_are_named(option):
    with pytest.raises(CurricleError, match=next(iter(option))):
        compare({"a": 0}, {"a": 1}, **option)


def test_the_gain_on_the_test_tasks_is_shown_whatever_the_scale():
    def gain(low, span):
        def runner(harness, tasks, split):
            for position, task in enumerate(tasks):
                passed = task.data[1] % 2 or (harness["prompt"] == "new" and (split != "test" or task.data[1] < 14))
                yield {position: Rollout(low + span * passed, "Passed." if passed else "Wrong units.")}

        splits = ([Item(f"{split}{n}", (split, n), f"{split} {n}") for n in range(30)] for split in "abc")
        test = optimize(
            Setup({"prompt": "old"}, *splits, runner),
            lambda brief, journal: Patch({"prompt": "new"}),
            settings=Settings(embedder="text"),
            max_rollouts=80,
        ).test
        return np.array([test.gain.low, test.gain.mean, test.gain.high]) / span

    assert gain(0, 1)[0] > 0
    assert gain(0.1, 0.9) == pytest.approx(gain(0, 1))
