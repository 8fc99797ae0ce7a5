"""The search's model of scores, on simulated candidates whose true gains are known."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle._lineage import Edit, Lineage
from curricle._records import SEED
from curricle.evaluation.gains.checks import Checks, expected_regret
from curricle.evaluation.gains.model import GainModel, Normal

ITEMS = [str(number) for number in range(120)]


def family(seed_scores, child_scores, shown=()):
    model = GainModel(lineage := Lineage())
    model.observe(SEED, [(("train", item), score) for item, score in seed_scores.items()])
    lineage.add("child", SEED, shown)
    lineage.describe("child", Edit({}, 0.0, None))
    model.enter("child", [SEED])
    model.observe("child", [(("train", item), score) for item, score in child_scores.items()])
    return model, lineage


def simulated(seed, shift):
    """Scores of the seed and the child, and the true gain."""
    rng = random.Random(seed)
    ease = [rng.gauss(0, 2) for _ in range(4000)]
    old, new = ([float(one + by + rng.gauss(0, 0.6) > 0) for one in ease] for by in (0, shift))
    return dict(zip(ITEMS, old, strict=False)), dict(zip(ITEMS, new, strict=False)), (sum(new) - sum(old)) / 4000


def test_the_interval_for_a_gain_holds():
    held = 0
    for seed in range(60):
        old, new, truth = simulated(seed, random.Random(seed).gauss(0, 0.4))
        gain = family(old, new)[0].difference("child")
        held += abs(gain.mean - truth) <= 1.96 * gain.sd
    assert held >= 51  # Three standard errors below 95%.


def test_scores_on_what_a_patch_was_shown_are_no_evidence():
    old, _, _ = simulated(0, 0)
    failed = [item for item in ITEMS if not old[item]]
    model, _ = family(old, dict.fromkeys(failed, 1.0), shown=failed)
    assert model.difference("child").mean == pytest.approx(0, abs=1e-9)
    assert not model.scores_favour("child")
    assert family(old, dict.fromkeys(failed, 1.0))[0].scores_favour("child")


def test_repeats_on_what_a_patch_was_shown_tell_how_noisy_scores_are():
    def noise_after_repeating(rng):
        old, new, _ = simulated(0, 0)
        model, _ = family(old, new, shown=ITEMS)
        model.observe("child", [(("train", item), float(rng.random() < 0.5) if rng else new[item]) for item in ITEMS])
        return model.correlation.noise

    assert noise_after_repeating(None) < 0.02 and noise_after_repeating(random.Random(0)) > 0.5


@settings(deadline=None, max_examples=15, derandomize=True)
@given(st.floats(0.001, 1), st.floats(-5, 5))
def test_rescaling_the_scores_rescales_the_gain(scale, shift):
    old, new, _ = simulated(1, 0.5)
    moved = ({item: shift + scale * score for item, score in scores.items()} for scores in (old, new))
    plain, scaled = (model.difference("child") for model, _ in (family(old, new), family(*moved)))
    assert scaled == pytest.approx((scale * plain.mean, scale * plain.sd), rel=1e-4)


def test_a_check_is_bought_only_while_it_is_worth_its_price():
    old, _, _ = simulated(0, 0)
    model, lineage = family(old, {})
    checks = Checks(model, lineage, {"train": ITEMS}, lambda candidate, key: candidate != SEED)
    check = checks.best(SEED, ["child"], 4, 1e-5, random.Random(0))
    assert (check.candidate, len(check.items)) == ("child", 4)
    assert checks.best(SEED, ["child"], 4, 0.1, random.Random(0)) is None
    assert expected_regret(Normal(0, 1)) == pytest.approx(0.3989, abs=1e-4)
