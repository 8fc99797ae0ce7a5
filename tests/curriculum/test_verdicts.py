"""A verdict rests on rollouts, and says what they showed."""

import re

import pytest
from codes import (
    CODES,
    SEED,
    TRAIN,
    VALIDATION,
    Lookup,
    broke,
    cure,
    edited,
    knowing,
    lookup,
    memorise,
    play,
    truth,
)

from curricle import Rollout


def passes_run(agent, patch, parent):
    return {parcel["id"] for parcel in agent.ran(patch) if agent.attempt(parent, parcel).score}


def test_every_harmless_cure_is_run_on_earlier_passes_and_then_built_on():
    with lookup(agent := Lookup(), harness=knowing(6)) as search:
        told = play(search, cure, patches=5)
    assert [brief.parent for brief, _, _ in told[1:]] == [patch for _, patch, _ in told[:4]]
    for brief, patch, verdict in told:
        broken, passes = broke(verdict)
        assert verdict.accepted and re.match(r"it mended (\d) of \1 failure", verdict.reason)
        assert broken == 0 and 5 <= passes <= len(passes_run(agent, patch, brief.parent))


@pytest.mark.parametrize("earlier", [0, 3])
def test_a_cure_that_breaks_more_than_it_mends_gets_a_wider_check_and_is_turned_down(earlier):
    with lookup(budget=300) as search:
        play(search, cure, patches=earlier)
        [(brief, _, harmful)] = play(search, lambda brief: cure(brief, drop=CODES[:12]), patches=1)
        [(following, _, harmless)] = play(search, cure, patches=1)
    assert not harmful.accepted and following.parent == brief.parent
    assert broke(harmful)[0] > 0 and broke(harmful)[1] > broke(harmless)[1]


def test_a_patch_that_mends_much_and_breaks_a_little_is_kept():
    with lookup(budget=300, harness=knowing(6)) as search:
        search.ask()
        verdict = search.tell({"rules": " ".join(CODES[2:])})
    assert verdict.accepted and broke(verdict)[0] > 0


@pytest.mark.parametrize("budget", [13, 30, 47, 64])
def test_no_patch_is_kept_unchecked_or_left_unchecked_for_want_of_budget(budget):
    with lookup(agent := Lookup(), budget) as search:
        told = play(search, cure)
    assert told and len(agent.runs) <= budget
    assert all(verdict.accepted and broke(verdict)[1] for _, _, verdict in told)


class NextHurdle(Lookup):
    """Under any patch, what still fails does so in other words."""

    def attempt(self, harness, parcel):
        rollout = super().attempt(harness, parcel)
        return rollout if rollout.score or harness == SEED else Rollout(0.0, "The label printer is out of paper")


def test_another_error_is_no_cure_and_does_not_count_against_a_real_one():
    with lookup(NextHurdle()) as search:
        [(_, _, idle)] = play(search, lambda brief: edited(brief.parent, ["please"]), patches=1)
        [(_, _, narrow)] = play(search, memorise, patches=1)
    assert not idle.accepted and idle.reason.startswith("it mended 0 of")
    assert narrow.accepted and re.search(r"it mended 0 of \d+ failures? that it was not shown", narrow.reason)


def test_a_score_that_rose_is_a_cure_though_it_still_fails():
    class Partial(Lookup):
        def attempt(self, harness, parcel):
            rollout = super().attempt(harness, parcel)
            return Rollout(rollout.score or 0.3 * ("please" in harness["rules"]), rollout.feedback)

    with lookup(Partial()) as search:
        assert search.tell(edited(search.ask().parent, ["please"])).accepted


@pytest.mark.parametrize(("noisy", "repeats"), [(False, 0), (True, 2)])
def test_a_cure_is_run_again_on_both_sides_only_if_scores_are_noisy(noisy, repeats):
    with lookup(agent := Lookup(), noisy=noisy) as search:
        [(brief, patch, _)] = play(search, cure, patches=1)
    for harness in (brief.parent, patch):
        assert sum(agent.ran(harness).count(item.data) - 1 for item in brief.scenarios) == repeats


class Down(Lookup):
    """Patches meet an outage on the parcels that `is_down` picks out."""

    def __init__(self, is_down):
        super().__init__()
        self.is_down = is_down

    def attempt(self, harness, parcel):
        is_lost = harness != SEED and self.is_down(parcel)
        return Rollout(None, "The depot is offline.") if is_lost else super().attempt(harness, parcel)


def test_outages_are_no_passes_even_once_every_earlier_pass_has_met_one():
    agent, few = Down(lambda parcel: parcel["code"] < 12), {"train": TRAIN[8:24], "validation": VALIDATION[12:24]}
    with lookup(agent, 400, outage_retries=0, **few) as search:
        for _, _, verdict in play(search, cure, patches=2):
            assert not verdict.accepted and "could not be run" in verdict.reason and "broke" not in verdict.reason
        agent.is_down = lambda parcel: False
        assert search.tell(cure(search.ask())).accepted


def test_a_patch_is_not_kept_while_a_pinned_scenario_has_no_score():
    agent = Down(lambda parcel: parcel["id"] == "train-0")
    with lookup(agent, pinned_scenarios=["train-0"]) as search:
        verdict = search.tell(cure(search.ask()))
        assert not verdict.accepted and "could not be run" in verdict.reason
        agent.is_down = lambda parcel: False
        assert search.tell(cure(search.ask())).accepted


@pytest.mark.parametrize("pinned", [[], ["train-0"]])
def test_a_pinned_scenario_is_never_broken_whatever_is_gained(pinned):
    with lookup(pinned_scenarios=pinned) as search:
        search.ask()
        verdict = search.tell({"rules": " ".join(CODES[1:])})
    assert verdict.accepted == (not pinned) and ("pinned scenario 'train-0'" in verdict.reason) == bool(pinned)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.1, 0.4), (0.7, 0.9)])
def test_harm_is_seen_on_any_scale(low, high):
    class Graded(Lookup):
        def attempt(self, harness, parcel):
            rollout = super().attempt(harness, parcel)
            return Rollout(high if rollout.score else low, rollout.feedback)

    with lookup(Graded(), 120) as search:
        told = play(search, lambda brief: cure(brief, drop=CODES[:10]))
        assert truth(search.result().best) == truth(SEED)
    assert told and all(broke(verdict)[0] for _, _, verdict in told if not verdict.reason.endswith("before"))
