"""Whole searches by the default method, on small simulated agents whose truth is known."""

import random
from collections import Counter
from statistics import fmean

import pytest
from skills import MISTAKES, SEED, VALIDATION, Agent, ask_and_tell, curriculum, settings, skills_in, tasks

from curricle import Rollout


def verdicts(agent, **changes):
    with curriculum(agent, **changes) as search:
        told = []
        while brief := search.ask():
            told.append((brief, search.tell(agent.patch(brief))))
        return told, search.result()


def test_it_fixes_everything_then_says_so_and_stops_early():
    agent = Agent()
    result = ask_and_tell(agent, max_rollouts=2000)
    assert skills_in(result.best) == set(MISTAKES)
    assert result.stopped.startswith("Nothing is left to fix")
    assert agent.rollouts < 500
    assert {pattern["status"] for pattern in result.patterns} == {"resolved"}


class Unfixable(Agent):
    def edit(self, text, ids, feedback):
        return super().edit(text, ids, [words for words in feedback[:1] if MISTAKES["units"] not in words])


def test_a_pattern_that_keeps_resisting_is_retired_and_its_failed_attempts_are_passed_on():
    told, result = verdicts(Unfixable(), max_rollouts=2000)
    aimed = [brief for brief, _ in told if MISTAKES["units"] in brief.rollouts[0].feedback]
    assert 2 <= len(aimed) <= 12
    assert "Be careful" in aimed[1].context and "turned down because it mended 0 of" in aimed[1].context
    assert [pattern["status"] for pattern in result.patterns].count("stuck") == 1
    assert skills_in(result.best) == set(MISTAKES) - {"units"}


class Forgetful(Agent):
    """The patch after its first cure undoes that cure."""

    def edit(self, text, ids, feedback):
        if len(self.datasets) == 2:
            text = SEED["prompt"]
        return super().edit(text, ids, feedback)


def test_a_resolved_pattern_is_pulled_again_when_it_regresses():
    unchecked = settings(without=["regression", "widening"])
    told, result = verdicts(Forgetful(), max_rollouts=1000, settings=unchecked)
    cured = [brief.rollouts[0].feedback for brief, verdict in told if verdict.accepted]
    assert cured.count(cured[0]) == 2
    assert skills_in(result.best) == set(MISTAKES)


class Coin(Agent):
    """No patch does anything, and every rollout is a toss."""

    def __init__(self, seed):
        super().__init__(duds=1.0)
        self.random = random.Random(seed)

    def attempt(self, harness, task):
        return (1.0, "Passed.") if self.random.random() < 0.6 else (0.0, "The final state differs.")


def test_luck_is_rarely_taken_for_a_cure():
    results = [ask_and_tell(Coin(seed), max_rollouts=200, settings=settings(seed=seed)) for seed in range(10)]
    patches, accepted = (sum(getattr(result, name) for result in results) for name in ("patches", "accepted"))
    # A higher mean on the batch, which is the published rule, would pass about nine in ten of these.
    assert patches >= 20 and accepted <= 0.2 * patches


class Noisy(Agent):
    def __init__(self, seed):
        super().__init__(duds=0.4)
        self.random = random.Random(seed)

    def attempt(self, harness, task):
        return (0.0, "The final state differs.") if self.random.random() < 0.1 else super().attempt(harness, task)


@pytest.mark.parametrize(("validation", "least_lead"), [(36, 0.8), (18, -0.4)])
def test_its_lead_over_the_published_method_comes_with_more_validation_tasks(validation, least_lead):
    def learnt(method):
        options = {"max_rollouts": 110, "validation": tasks("held", validation)}
        runs = (ask_and_tell(Noisy(seed), settings=settings(seed=seed, method=method), **options) for seed in range(16))
        return fmean(len(skills_in(result.best)) for result in runs)

    assert learnt("default") > learnt("activesaddler") + least_lead


def test_graded_scores_above_the_middle_are_still_improved():
    class Graded(Agent):
        def run(self, harness, batch):
            return [Rollout(0.7 + 0.3 * one.score, one.feedback) for one in super().run(harness, batch)]

    assert skills_in(ask_and_tell(Graded(), max_rollouts=600).best) == set(MISTAKES)
    assert ask_and_tell(Graded(), max_rollouts=600, settings=settings(pass_mark=0.5)).best == SEED


def test_validation_overrules_a_patch_that_only_helps_the_training_scenarios():
    held = {task["id"] for task in VALIDATION}

    class Overfits(Agent):
        def attempt(self, harness, task):
            return (float(harness == SEED), "") if task["id"] in held else super().attempt(harness, task)

    assert ask_and_tell(Overfits(), max_rollouts=400).best == SEED


class Rewriter(Agent):
    """Every patch flips some tasks by chance and shifts all by `drift`. Feedback names no cause."""

    def __init__(self, seed, drift, scale=(0.0, 1.0), spread=0.5):
        super().__init__()
        self.seed, self.drift, self.scale, self.spread = seed, drift, scale, spread

    def passes(self, harness, task):
        edits = harness["prompt"].split("|")[1:]
        margin = random.Random(f"{self.seed}{task['id']}").gauss(0.3, 1.5) + self.drift * len(edits)
        return margin + random.Random(f"{edits}{task['id']}").gauss(0, self.spread) > 0

    def attempt(self, harness, task):
        return (self.scale[1], "Right.") if self.passes(harness, task) else (self.scale[0], "Wrong.")

    def edit(self, text, ids, feedback):
        return f"{text}|{len(self.datasets)}"


def generations(agent):
    many = {"train": tasks("train", 90), "validation": tasks("held", 60)}
    return ask_and_tell(agent, max_rollouts=300, settings=settings(seed=agent.seed), **many).best["prompt"].count("|")


def test_harmful_rewrites_are_not_handed_back_and_helpful_ones_are_built_on():
    assert fmean(generations(Rewriter(seed, -0.3)) for seed in range(6)) <= 0.5
    assert fmean(generations(Rewriter(seed, 0.3)) for seed in range(6)) >= 3


@pytest.mark.parametrize("scale", [(0.7, 0.9), (0.1, 0.4)])
def test_rescaled_scores_lead_to_the_same_rollouts(scale):
    plain, scaled = Rewriter(0, 0.2), Rewriter(0, 0.2, scale)
    assert generations(plain) == generations(scaled) > 0
    assert plain.batches[:30] == scaled.batches[:30]


def test_small_steady_gains_in_a_wide_range_are_kept():
    class Faster(Agent):
        def run(self, harness, batch):
            saved = 0.2 * harness["prompt"].count("|")
            return [Rollout(saved - random.Random(task["id"]).uniform(10, 20), "Too slow.") for task in batch]

        def edit(self, text, ids, feedback):
            return f"{text}|"

    result = ask_and_tell(Faster(), settings=settings(score_range=(-600, 0)))
    assert result.best["prompt"].count("|") == result.patches >= 5


def test_a_writer_that_declines_every_brief_is_asked_about_every_pattern_and_then_no_more():
    asked = Counter()
    with curriculum(Agent(), max_rollouts=None) as search:
        while brief := search.ask():
            asked[brief.pattern_id] += 1
            search.tell(None, note="Out of ideas.")
        assert search.result().stopped.startswith("Nothing is left to fix: no patch has cured 5 of 5 patterns")
    assert len(asked) == 5 and min(asked.values()) >= 8


def test_budget_left_over_settles_the_winners_validation_score():
    result = ask_and_tell(agent := Agent(), max_rollouts=600)
    assert validated(agent, result.best) == validated(agent, SEED) == {task["id"] for task in VALIDATION}
    assert result.validation.mean == 1 and result.gain.low > 0.5


def validated(agent, candidate):
    return {name for harness, ids in agent.batches if harness == candidate for name in ids if name.startswith("held")}


def test_a_winner_among_many_close_rivals_has_been_compared_with_the_seed_on_validation():
    winners, many = [], {"train": tasks("train", 90), "validation": tasks("held", 60)}
    for seed in range(4):
        agent = Rewriter(seed, 0.3, spread=2.0)
        result = ask_and_tell(agent, max_rollouts=300, settings=settings(seed=seed), **many)
        assert result.validation and result.seed_validation
        assert validated(agent, result.best) >= set(agent.batches[0][1])
        winners.append(result.best)
    assert winners != [SEED] * 4


def test_the_interval_of_the_gain_holds():
    held = 0
    for seed in range(6):
        agent, fresh = Rewriter(seed, 0.3), tasks("fresh", 1000)
        many = {"train": tasks("train", 90), "validation": tasks("held", 60)}
        result = ask_and_tell(agent, max_rollouts=300, settings=settings(seed=seed), **many)
        truth = fmean(agent.passes(result.best, task) - agent.passes(SEED, task) for task in fresh)
        held += result.gain.low <= truth <= result.gain.high
    assert held >= 5
