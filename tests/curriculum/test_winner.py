"""Stopped at any step, a search hands back what measured results support."""

import time
from statistics import fmean

import pytest
from codes import CODES, SEED, TRAIN, VALIDATION, Lookup, cure, edited, knowing, lookup, memorise, play, shown, truth

from curricle import Rollout


def stopped_after(patches, write, agent=None, **changes):
    with lookup(agent, **changes) as search:
        told = play(search, write, patches)
        return told, search.result()


@pytest.mark.parametrize("patches", [1, 2, 3, 5, None])
@pytest.mark.parametrize("forgotten", [(), CODES[:2]], ids=["harmless", "harmful"])
def test_a_patch_that_memorises_never_wins(patches, forgotten):
    told, result = stopped_after(patches, lambda brief: memorise(brief, forgotten), budget=150, seed=patches or 1)
    assert told[0][2].reason.startswith("it mended 4 of 4") and result.best == SEED


@pytest.mark.parametrize("patches", [2, 4])
def test_a_search_that_is_stopped_early_hands_back_its_last_cure(patches):
    told, result = stopped_after(patches, cure, budget=400)
    assert result.best == told[-1][1] and result.gain.low <= truth(result.best) - truth(SEED) <= result.gain.high


def test_with_no_rollout_left_for_a_run_off_the_leader_still_wins(tmp_path):
    with lookup(agent := Lookup(), 400, run_dir=tmp_path) as search:
        told = play(search, cure, patches=3)
    spent = len(agent.runs)
    _, result = stopped_after(None, cure, agent, budget=spent, run_dir=tmp_path)
    assert result.best == told[-1][1] and len(agent.runs) == spent


def test_training_scenarios_that_were_never_shown_are_evidence():
    _, result = stopped_after(1, lambda brief: edited(cure(brief), CODES[12:20]), budget=300, without=["validation"])
    assert truth(result.best) > truth(SEED) and result.validation is None


@pytest.mark.parametrize("seed", range(4))
def test_a_perfect_patch_wins_over_a_seed_that_is_nearly_perfect(seed):
    _, result = stopped_after(None, lambda brief: knowing(24), harness=knowing(22), budget=150, seed=seed)
    assert result.best == knowing(24)


def test_a_perfect_seed_is_measured_as_perfect():
    told, result = stopped_after(None, cure, harness=knowing(24))
    assert not told and result.validation.mean == 1 and result.validation.low > 0.9


def test_validation_is_the_mean_of_rollouts_on_the_same_tasks_for_the_winner_and_the_seed():
    _, result = stopped_after(3, cure, agent := Lookup(), harness=knowing(6))
    shared = [task for task in VALIDATION if task in agent.ran(result.best) and task in agent.ran(knowing(6))]
    scores = [[agent.attempt(harness, task).score for task in shared] for harness in (result.best, knowing(6))]
    assert result.best != knowing(6)
    assert [result.validation.mean, result.seed_validation.mean] == pytest.approx([*map(fmean, scores)])


def test_ten_rows_are_too_few_to_hold_back_and_the_search_says_so_and_makes_progress(caplog):
    caplog.set_level("INFO", "curricle")
    _, result = stopped_after(None, cure, train=TRAIN[10:17], validation=VALIDATION[11:14], budget=100)
    assert "too few items to hold any back" in caplog.text and truth(result.best) == truth(knowing(17))


def test_with_enough_items_it_does_not_say_that(caplog):
    caplog.set_level("INFO", "curricle")
    stopped_after(0, cure)
    assert "buys roughly" in caplog.text and "too few" not in caplog.text


class Stricter(Lookup):
    """A new evaluator. It fails every parcel for rules that have grown, and marks the others' passes down."""

    def attempt(self, harness, parcel):
        rollout = super().attempt(harness, parcel)
        return Rollout(0.9 * rollout.score + 0.05 if harness == SEED else 0.02, rollout.feedback)


class Rescaled(Lookup):
    def attempt(self, harness, parcel):
        rollout = super().attempt(harness, parcel)
        return Rollout(0.9 * rollout.score + 0.05, rollout.feedback)


@pytest.mark.parametrize(("evaluator", "still_wins"), [(Stricter, False), (Rescaled, True)])
def test_when_scores_are_voided_the_old_winner_must_win_again(evaluator, still_wins, tmp_path, caplog):
    _, first = stopped_after(None, cure, budget=100, run_dir=tmp_path)
    _, second = stopped_after(None, lambda brief: None, agent := evaluator(), budget=260, run_dir=tmp_path)
    assert first.best != SEED and "Earlier scores are not compared" in caplog.text
    assert second.best == (first.best if still_wins else SEED)
    assert second.rollouts == first.rollouts + len(agent.runs) <= 260


def test_what_a_writer_saw_is_no_evidence_even_if_its_brief_has_lost_its_scores(tmp_path, monkeypatch, caplog):
    few = {"train": TRAIN[:24], "validation": VALIDATION[:12], "run_dir": tmp_path, "budget": 300}
    with lookup(**few) as search:
        brief = search.ask()
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 86400)
    with lookup(Rescaled(), **few) as search:
        assert shown(search.ask()) == shown(brief)
        search.tell(memorise(brief))
        play(search, lambda brief: None)
        assert "Earlier scores are not compared" in caplog.text and search.result().best == SEED


class Truncating(Lookup):
    """Nothing after the word "stop" is read."""

    def attempt(self, harness, parcel):
        return super().attempt({"rules": harness["rules"].partition("stop")[0]}, parcel)


@pytest.mark.parametrize("seed", range(2))
def test_a_parent_that_nothing_can_be_built_on_is_left_and_the_next_brief_says_so(seed):
    with lookup(Truncating(), 250, seed=seed) as search:
        [(_, dead_end, verdict)] = play(search, lambda brief: edited(memorise(brief), ["stop"]), patches=1)
        briefs = [brief for brief, _, _ in play(search, cure)]
        best = search.result().best
    assert verdict.accepted and briefs[0].parent == dead_end
    assert "Not in this harness, because" in next(brief for brief in briefs if brief.parent == SEED).context
    assert "stop" not in best["rules"] and truth(best) > truth(SEED)
