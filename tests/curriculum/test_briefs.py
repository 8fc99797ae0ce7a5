"""A brief carries what has been paid for."""

import pytest
from codes import CODES, SEED, TRAIN, Lookup, cure, edited, knowing, lookup, parcels, play, shown

from curricle import Rollout


def test_the_chosen_pattern_leads_and_other_failures_and_passes_follow():
    with lookup(agent := Lookup(), 300) as search:
        brief = search.ask()
    failures = [one for one in (*brief.batch, *brief.examples) if not one.rollout.score]
    [complaint] = {rollout.feedback for rollout in brief.rollouts}
    assert complaint in brief.pattern and len(failures) >= 15 and len({one.label for one in failures}) == 4
    assert all(bool(one.label) == (one in failures) for one in (*brief.batch, *brief.examples))
    assert brief.examples[-1].rollout.score == 1 and not brief.kept_patches
    assert len(set(shown(brief))) == len(shown(brief)) and all(name.startswith("train") for name in shown(brief))
    assert len(agent.ran(SEED)) == len({parcel["id"] for parcel in agent.ran(SEED)})


def test_long_traces_leave_room_for_fewer_examples():
    class Wordy(Lookup):
        def attempt(self, harness, parcel):
            rollout = super().attempt(harness, parcel)
            return Rollout(rollout.score, rollout.feedback, trace="Looking at the next shelf. " * 200)

    with lookup(Wordy(), 300) as search:
        brief = search.ask()
    assert len(brief.scenarios) == 4 and 0 < len(brief.examples) <= 5


def test_it_gives_the_notes_and_counts_of_patches_that_were_kept():
    with lookup() as search:
        verdict = search.tell(cure(search.ask()), note="Three more depots are listed.")
        context = search.ask().context
    assert "Three more depots are listed." in context and verdict.reason in context


def test_it_shows_what_the_last_patch_broke_with_its_note_and_diff():
    with lookup(agent := Lookup(), 300) as search:
        patch = cure(search.ask(), drop=CODES[:12])
        verdict = search.tell(patch, note="Out with the old depots.")
        brief = search.ask()
    broken = [one for one in agent.ran(patch) if one in TRAIN and one["code"] < 12]
    assert not verdict.accepted and "Out with the old depots." in brief.context and patch["rules"] in brief.context
    assert any(one["input"] in brief.context and one["id"] in shown(brief) for one in broken)
    assert "of held" not in brief.context


def test_after_going_back_it_says_which_patch_was_left_and_why():
    with lookup(budget=400, harness=knowing(4), proposals=2) as search:
        first = search.ask()
        broad = search.tell(better := edited(cure(first), CODES[4:20]))
        second = search.ask()
        narrow = search.tell(cure(second), note="Only these depots.")
        brief = search.ask()
    assert first.parent == second.parent and broad.accepted and narrow.accepted and brief.parent == better
    [left] = [text for text in brief.kept_patches if "Only these depots." in text]
    assert left.startswith("Not in this harness") and f"{broad.candidate} leads {narrow.candidate}" in left
    assert cure(second)["rules"] in left


@pytest.mark.parametrize("write", [cure, lambda brief: None], ids=["cured", "declined"])
def test_fresh_scenarios_are_drawn_before_every_brief_however_many_failures_wait(write):
    with lookup(agent := Lookup(), 300, knowing(2), train=parcels("train", 400)) as search:
        for _ in range(4):
            known = {parcel["id"] for _, parcel in agent.runs}
            brief = search.ask()
            assert {parcel["id"] for _, parcel in agent.runs} - known
            search.tell(write(brief))


def test_scenarios_that_join_a_run_are_drawn_before_its_next_brief(tmp_path):
    with lookup(run_dir=tmp_path) as search:
        play(search, cure, patches=1)
    with lookup(agent := Lookup(), train=[*TRAIN, *parcels("late", 30)], run_dir=tmp_path) as search:
        search.ask()
    assert agent.runs[0][1]["id"].startswith("late")
