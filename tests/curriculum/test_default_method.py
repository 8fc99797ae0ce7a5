"""The default method's promises, on small simulated agents whose truth is known."""

import random
import re
from collections import Counter
from statistics import fmean

import pytest
from skills import MISTAKES, SEED, TRAIN, VALIDATION, Agent, ask_and_tell, curriculum, settings, skills_in, tasks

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


def test_no_patch_is_asked_for_on_a_single_failure_while_scenarios_are_unseen():
    told, _ = verdicts(Agent(), max_rollouts=100)
    first, _ = told[0]
    assert sum(rollout.feedback == first.rollouts[0].feedback for rollout in first.rollouts) >= 2


class Unfixable(Agent):
    def edit(self, text, ids, feedback):
        return super().edit(text, ids, [words for words in feedback[:1] if MISTAKES["units"] not in words])


def test_a_pattern_that_keeps_resisting_is_retired_and_its_failed_attempts_are_passed_on():
    told, result = verdicts(Unfixable(), max_rollouts=2000)
    aimed = [brief for brief, _ in told if MISTAKES["units"] in brief.rollouts[0].feedback]
    assert 2 <= len(aimed) <= 12
    assert "Be careful" in aimed[-1].context and "cured nothing" in aimed[-1].context
    assert [pattern["status"] for pattern in result.patterns].count("stuck") == 1
    assert skills_in(result.best) == set(MISTAKES) - {"units"}


class SpecialCases(Agent):
    """Its first try at each skill only memorises the scenarios that it was shown."""

    def __init__(self):
        super().__init__()
        self.tried = set()

    def attempt(self, harness, task):
        return (1.0, "Passed.") if f"<{task['id']}>" in harness["prompt"] else super().attempt(harness, task)

    def edit(self, text, ids, feedback):
        if feedback[0] in self.tried:
            return super().edit(text, ids, feedback)
        self.tried.add(feedback[0])
        return text + "".join(f" <{name}>" for name, words in zip(ids, feedback, strict=True) if words == feedback[0])


def test_a_special_case_is_tried_on_failures_that_it_was_not_shown():
    told, result = verdicts(SpecialCases(), max_rollouts=1000)
    assert "it cured 0 of" in told[0][1].reason and "that it was not shown" in told[0][1].reason
    assert len(skills_in(result.best)) > 3
    unchecked, _ = verdicts(SpecialCases(), max_rollouts=1000, settings=settings(without=["carry-over"]))
    assert not any("not shown" in verdict.reason for _, verdict in unchecked)


class Memoriser(SpecialCases):
    def edit(self, text, ids, feedback):
        return text + "".join(f" <{name}>" for name in ids)


@pytest.mark.parametrize("seed", range(3))
def test_the_seed_wins_if_patches_only_memorise(seed):
    assert ask_and_tell(Memoriser(), max_rollouts=200, settings=settings(seed=seed)).best == SEED


class Clumsy(Agent):
    """Its first cure of each skill also breaks the scenarios in `victims`."""

    def __init__(self, victims):
        super().__init__()
        self.victims, self.tried = victims, set()

    def attempt(self, harness, task):
        broken = "Rush." in harness["prompt"] and task["id"] in self.victims
        return (0.0, "It rushed.") if broken else super().attempt(harness, task)

    def edit(self, text, ids, feedback):
        first = feedback[0] not in self.tried
        self.tried.add(feedback[0])
        return super().edit(text, ids, feedback) + " Rush." * first


class DeadEnd(Agent):
    """Its first patch mends one scenario, and leaves the prompt too long for anything that is added later to count."""

    def attempt(self, harness, task):
        prompt = harness["prompt"].partition("FULL")[0]
        return (1.0, "Passed.") if f"<{task['id']}>" in prompt else super().attempt({"prompt": prompt}, task)

    def edit(self, text, ids, feedback):
        if len(self.datasets) == 1:
            return f"{text} {' '.join(f'<{name}>' for name in ids)} FULL"
        return super().edit(text, ids, feedback)


@pytest.mark.parametrize("seed", range(3))
def test_a_parent_whose_patches_keep_failing_gives_way_to_an_earlier_one(seed):
    told, result = verdicts(DeadEnd(), max_rollouts=300, settings=settings(seed=seed, without=["carry-over"]))
    assert told[0][1].accepted and "FULL" in told[1][0].parent["prompt"]
    assert "FULL" not in result.best["prompt"] and len(skills_in(result.best)) > 3


PASSING = [task["id"] for task in TRAIN if task["skill"] == "dates"]


@pytest.mark.parametrize(("without", "rushed"), [((), False), (("regression",), True)])
def test_the_regression_check_waits_for_a_patch_that_breaks_nothing(without, rushed):
    result = ask_and_tell(Clumsy(PASSING), max_rollouts=1000, settings=settings(without=without))
    assert ("Rush." in result.best["prompt"]) == rushed
    assert len(skills_in(result.best)) > 3


def test_a_cure_that_breaks_passes_wins_until_a_cleaner_one_comes_but_is_not_built_on():
    agent = Clumsy(PASSING)
    with curriculum(agent, max_rollouts=1000) as search:
        verdict = search.tell(patch := agent.patch(search.ask()))
        assert verdict.accepted and "only a fallback" in verdict.reason
        assert search.ask().parent == SEED
        assert search.result().best == patch


class Seesaw(Agent):
    """The seed gives one of two answers to everything, and every patch gives the other, which is right less often."""

    def attempt(self, harness, task):
        is_right = (random.Random(task["id"]).random() < 0.6) == (harness == SEED)
        return (1.0, "Right.") if is_right else (0.0, "Wrong.")


@pytest.mark.parametrize("seed", range(3))
def test_a_broad_cure_is_run_on_earlier_passes_however_tight_the_budget(seed):
    many = {"train": tasks("train", 300), "validation": tasks("held", 60)}
    told, result = verdicts(Seesaw(), max_rollouts=150, settings=settings(seed=seed), **many)
    assert re.search(r"it broke (\d+) of \1 items that had passed", told[0][1].reason)
    assert result.best == SEED


def test_a_pinned_scenario_is_never_broken_even_with_no_other_check():
    pinned = settings(without=["regression", "validation"], pinned_scenarios=PASSING[:1])
    told, result = verdicts(Clumsy(PASSING[:1]), max_rollouts=400, settings=pinned)
    assert "Rush." not in result.best["prompt"]
    assert any("pinned" in verdict.reason for _, verdict in told)


class Forgetful(Agent):
    """The patch after its first cure undoes that cure."""

    def edit(self, text, ids, feedback):
        if len(self.datasets) == 2:
            text = SEED["prompt"]
        return super().edit(text, ids, feedback)


def test_a_resolved_pattern_is_pulled_again_when_it_regresses():
    unchecked = settings(without=["regression", "validation"])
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


def test_it_learns_more_than_the_published_method_from_the_same_rollouts():
    def learnt(method):
        runs = (
            ask_and_tell(Noisy(seed), max_rollouts=110, settings=settings(seed=seed, method=method))
            for seed in range(8)
        )
        return fmean(len(skills_in(result.best)) for result in runs)

    assert learnt("default") > learnt("activesaddler")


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


def test_an_ancestor_that_lost_on_validation_does_not_cost_its_heirs_the_win():
    class BadStart(Agent):
        """Its first patch mends the training scenarios, but fails validation until a second one joins it."""

        def attempt(self, harness, task):
            is_halfway = task["id"].startswith("held") and len(skills_in(harness)) == 2
            return (0.0, "") if is_halfway else super().attempt(harness, task)

    easy = [task | {"skill": "dates"} if place % 2 else task for place, task in enumerate(VALIDATION)]
    pinned = settings(pinned_tasks=[task["id"] for task in easy if task["skill"] == "dates"][:5])
    agent = BadStart()
    with curriculum(agent, validation=easy, max_rollouts=600, settings=pinned) as search:
        while brief := search.ask():
            search.tell(agent.patch(brief))
        assert skills_in(search.result().best) == set(MISTAKES)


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

    assert ask_and_tell(Faster(), settings=settings(score_range=(-600, 0))).best["prompt"].count("|") >= 6


def test_a_brief_labels_each_example_and_tells_what_kept_patches_did():
    told, _ = verdicts(Agent(), max_rollouts=300)
    for brief, _ in told:
        for one in [*brief.batch, *brief.examples]:
            assert bool(one.label) == (one.rollout.score == 0)
    first, last = told[0][0], told[-1][0]
    assert any(one.rollout.score == 1 for one in first.examples) and not first.kept_patches
    assert "mended" in last.context


def test_a_declined_brief_is_not_resistance():
    with curriculum(Agent(), max_rollouts=2000) as search:
        while search.ask():
            search.tell(None, note="Out of ideas.")
        assert {pattern["status"] for pattern in search.result().patterns} == {"active"}


def test_a_patch_is_not_kept_while_a_pinned_scenario_has_no_score():
    class Down(Agent):
        is_down = True

        def run(self, harness, batch):
            rollouts = super().run(harness, batch)
            lost = self.is_down and harness != SEED
            return [None if lost and t["id"] == PASSING[0] else one for t, one in zip(batch, rollouts, strict=True)]

    agent = Down()
    with curriculum(agent, max_rollouts=400, settings=settings(pinned_scenarios=PASSING[:1])) as search:
        verdict = search.tell(agent.patch(search.ask()))
        assert not verdict.accepted and "could not be run" in verdict.reason
        agent.is_down = False
        assert search.tell(agent.patch(search.ask())).accepted


def test_budget_left_over_settles_the_winners_validation_score():
    result = ask_and_tell(Agent(), max_rollouts=600)
    assert result.validation.mean == 1 and result.validation.low > 0.85
    assert result.gain.low > 0.5


def validated(agent, candidate):
    return {name for harness, ids in agent.batches if harness == candidate for name in ids if name.startswith("held")}


@pytest.mark.parametrize("seed", range(3))
def test_the_last_rollouts_are_shared_between_the_winner_and_the_seed(seed):
    agent, many = Agent(), tasks("held", 300)
    result = ask_and_tell(agent, max_rollouts=150, validation=many, settings=settings(seed=seed))
    of_winner, of_seed = validated(agent, result.best), validated(agent, SEED)
    assert result.best != SEED and len(of_winner) > 10
    assert len(of_winner - of_seed) <= 4


@pytest.mark.parametrize("seed", range(6))
def test_a_winner_among_many_close_rivals_has_been_compared_with_the_seed_on_validation(seed):
    agent, many = Rewriter(seed, 0.3, spread=2.0), {"train": tasks("train", 90), "validation": tasks("held", 60)}
    best = ask_and_tell(agent, max_rollouts=300, settings=settings(seed=seed), **many).best
    assert len(validated(agent, best) & validated(agent, SEED)) >= 7


def test_the_gain_is_the_difference_of_the_scores_beside_it_and_its_interval_holds():
    held = 0
    for seed in range(6):
        agent, fresh = Rewriter(seed, 0.3), tasks("fresh", 1000)
        many = {"train": tasks("train", 90), "validation": tasks("held", 60)}
        result = ask_and_tell(agent, max_rollouts=300, settings=settings(seed=seed), **many)
        assert result.gain.mean == pytest.approx(result.validation.mean - result.seed_validation.mean)
        truth = fmean(agent.passes(result.best, task) - agent.passes(SEED, task) for task in fresh)
        held += result.gain.low <= truth <= result.gain.high
    assert held >= 5


def test_budget_left_over_repeats_a_noisy_winner_on_the_validation_tasks():
    agent = Noisy(0)
    result = ask_and_tell(agent, max_rollouts=1500, settings=settings(noisy=True))
    runs = Counter(name for harness, ids in agent.batches if harness == result.best for name in ids)
    assert result.best != SEED and {runs[task["id"]] for task in VALIDATION} == {4}


def test_a_cure_is_run_again_only_if_scores_are_noisy():
    def repeated(agent, **changes):
        told, _ = verdicts(agent, max_rollouts=600, settings=settings(**changes))
        return [verdict for _, verdict in told if "when run again" in verdict.reason]

    assert not repeated(Agent(), noisy=False)
    flukes = repeated(Coin(0), noisy=True)
    assert len(flukes) >= 5 and sum(verdict.accepted for verdict in flukes) <= len(flukes) / 3
