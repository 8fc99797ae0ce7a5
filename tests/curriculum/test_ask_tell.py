"""The loop for people who own their optimizer."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from skills import (
    MISTAKES,
    SEED,
    TEST,
    TRAIN,
    VALIDATION,
    Agent,
    account,
    ask_and_tell,
    curriculum,
    failing,
    recorded,
    rows,
    settings,
    skills_in,
)

import curricle


def test_it_draws_groups_patches_validates_and_names_a_winner(tmp_path):
    agent = Agent()
    result = ask_and_tell(agent, test=TEST, run_dir=tmp_path)
    assert len(skills_in(result.best)) >= 4 and result.stopped
    assert result.validation.low <= result.validation.mean <= result.validation.high
    assert result.rollouts == agent.rollouts - result.test.rollouts == recorded(tmp_path) <= 150
    assert result.test.gain.low > 0 and result.test.rollouts == 2 * len(TEST)
    assert (result.patches, len(result.patterns)) == (len(agent.datasets), 5)
    events = [(kind, json.loads(data)) for _, kind, data, *_ in account(tmp_path)]
    assert {data["action"] for kind, data in events if kind == "step"} == {"draw", "pull"}
    assert all(data["reason"] for kind, data in events if kind in ("step", "verdict", "finished"))
    admitted = [data for kind, data in events if kind == "verdict" and data["accepted"]]
    assert admitted and all("earlier pass" in data["reason"] for data in admitted)
    sql = "SELECT count(*) FROM rollouts WHERE purpose = 'validation' GROUP BY candidate"
    assert max(rows(tmp_path, sql))[0] < len(VALIDATION)


def test_a_brief_holds_the_parents_failures_and_stays_until_it_is_answered():
    agent = Agent()
    with curriculum(agent) as search:
        brief, spent = search.ask(), agent.rollouts
        assert search.ask() == brief and agent.rollouts == spent
        assert brief.parent == SEED and brief.reason and brief.pattern in brief.context
        assert [rollout.feedback for rollout in brief.rollouts] == [
            agent.attempt(SEED, item.data)[1] for item in brief.scenarios
        ]
        verdict = search.tell(agent.patch(brief))
        assert verdict.accepted and verdict.reason and len(verdict.rollouts) == len(brief.scenarios)
        assert search.ask().parent_id == verdict.candidate


def test_failed_attempts_are_shown_when_their_pattern_comes_up_again():
    ask_and_tell(agent := Agent(duds=1.0))
    assert any("turned down because" in brief.context and "Be careful" in brief.context for brief in agent.datasets)


def test_rollouts_handed_back_are_counted_and_not_run_again(tmp_path):
    ours, theirs = Agent(), Agent()
    with curriculum(ours, run_dir=tmp_path, settings=settings(noisy=False)) as search:
        while brief := search.ask():
            patched, batch = theirs.patch(brief), [item.data for item in brief.scenarios]
            before, after = theirs.run(brief.parent, batch), theirs.run(patched, batch)
            spent = len(ours.batches)
            search.tell(patched, before=before, after=[rollout.score for rollout in after])
            assert ours.batches[spent : spent + 1] != [(patched, [task["id"] for task in batch])]
            if len(theirs.datasets) == 3:
                break
        result = search.result()
    assert result.accepted and result.rollouts == ours.rollouts + theirs.rollouts == recorded(tmp_path)
    resumed = ask_and_tell(later := Agent(), run_dir=tmp_path, settings=settings(noisy=False))
    assert resumed.rollouts == result.rollouts + later.rollouts


def test_no_patch_and_an_unchanged_one_cost_no_rollout():
    agent = Agent()
    with curriculum(agent) as search:
        for patch, reason in ((None, "no patch"), (SEED, "changed nothing")):
            search.ask()
            spent, verdict = agent.rollouts, search.tell(patch)
            assert not verdict.accepted and reason in verdict.reason and agent.rollouts == spent


def test_a_patch_may_add_and_remove_components(tmp_path):
    for _ in range(2):
        with curriculum(Agent(), run_dir=tmp_path) as search:
            while search.ask():
                search.tell({"guide": " ".join(MISTAKES)})
            assert search.result().best == {"guide": " ".join(MISTAKES)}


def test_a_bad_tell_is_refused_and_can_be_corrected(tmp_path):
    agent = Agent()
    with curriculum(agent, run_dir=tmp_path) as search:
        with pytest.raises(curricle.CurricleError, match="Call ask first"):
            search.tell(SEED)
        brief = search.ask()
        patched, count, spent = agent.patch(brief), len(brief.scenarios), recorded(tmp_path)
        for harness, extra, message in (
            ("New text.", {}, "Give a dict"),
            (patched, {"after": [1.0] * 9}, f"Expected {count} rollouts"),
            (patched, {"before": [0.0] * count, "after": [float("nan")] * count}, "is NaN"),
            (patched, {"after": [7] * count}, "score_range"),
            (patched, {"after": [1] * count, "usd": -1}, "usd is -1"),
        ):
            with pytest.raises(curricle.CurricleError, match=message):
                search.tell(harness, **extra)
        assert recorded(tmp_path) == spent and search.tell(patched).accepted
    with pytest.raises(curricle.CurricleError, match="is closed"):
        search.ask()


@pytest.mark.parametrize("proposals", [1, 3])
def test_after_an_interrupt_the_same_object_carries_on(proposals):
    def patiently(call, *arguments):
        while True:
            try:
                return call(*arguments)
            except KeyboardInterrupt:
                continue

    arguments = {"settings": settings(proposals=proposals), "test": TEST, "max_rollouts": 110}
    whole = ask_and_tell(unbroken := Agent(duds=0.3), **arguments)
    agent = failing(Agent(duds=0.3), KeyboardInterrupt, range(0, 999, 4), ["rollouts"])
    with curriculum(agent, **arguments) as search:
        while brief := patiently(search.ask):
            patiently(search.tell, agent.patch(brief))
        assert patiently(search.result) == whole
    assert agent.batches == unbroken.batches


def test_an_early_result_is_repeatable_and_its_run_off_counts_if_the_search_goes_on(tmp_path):
    agent = Agent(luck=0.2)
    search = curriculum(agent, run_dir=tmp_path, max_rollouts=200)
    for _ in range(3):
        search.tell(agent.patch(search.ask()))
    early, spent = search.result(), agent.rollouts
    assert early.accepted and search.ask() is None
    assert curriculum(agent, run_dir=tmp_path, max_rollouts=200).result() == early and agent.rollouts == spent
    final = ask_and_tell(agent, run_dir=tmp_path, max_rollouts=200)
    assert early.patches < final.patches and final.rollouts == agent.rollouts <= 200
    assert ask_and_tell(agent, run_dir=tmp_path, max_rollouts=200) == final and final.rollouts == agent.rollouts


def test_with_no_budget_it_ends_when_nothing_is_left_to_fix():
    result = ask_and_tell(Agent(), max_rollouts=None)
    assert skills_in(result.best) == set(MISTAKES) and "Nothing is left to fix" in result.stopped


@dataclass
class Question:
    text: str
    skill: str


class Private:
    __slots__ = ("_text", "_skill")  # noqa: RUF023

    def __init__(self, text, skill):
        self._text, self._skill = text, skill


@pytest.mark.parametrize(
    ("make", "skill_of"),
    [
        (Question, lambda item: item.skill),
        (Private, lambda item: item._skill),
        (lambda *pair: pair, lambda item: item[1]),
        (lambda *pair: " ".join(pair), lambda item: item.split()[-1]),
        (lambda text, skill: {"x": np.frombuffer(text.encode(), "u1"), (1, 2): skill}, lambda item: item[1, 2]),
    ],
)
def test_items_may_be_any_objects_and_scores_any_numbers(make, skill_of, tmp_path):
    def evaluate(harness, items):
        return np.array([skill_of(item) in harness["prompt"] for item in items], dtype="f4")

    for _ in range(2):
        train, validation = ((make(t["input"], t["skill"]) for t in split) for split in (TRAIN, VALIDATION))
        with curriculum(Agent(), train=train, validation=validation, evaluate=evaluate, run_dir=tmp_path) as search:
            while search.ask():
                search.tell({"prompt": " ".join(MISTAKES)})
            assert search.result().best != SEED


def test_awkward_feedback_outputs_and_traces_are_stored():
    class Awkward(Agent):
        def run(self, harness, batch):
            loop = {(1, 2): b"\xff"}
            loop["self"] = loop
            said = super().run(harness, batch)
            return [curricle.Rollout(r.score, f"{r.feedback} \ud800\x00", loop, [self, float("nan")]) for r in said]

    assert ask_and_tell(Awkward(), max_rollouts=50).best != SEED


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evaluate": None}, "must be a function"),
        ({"settings": {"seed": 1}}, "Give a curricle.Settings"),
        ({"test": VALIDATION[:2]}, "validation and test sets overlap"),
        ({"validation": []}, "validation set is empty"),
        ({"max_rollouts": 4}, "too small for one candidate"),
        ({"evaluate": lambda harness, items: 1.0}, "one for each item in order"),
        ({"evaluate": lambda harness, items: [{"score": 1}] * len(items)}, "Give a number"),
    ],
)
def test_bad_input_gets_one_message(changes, message):
    with pytest.raises(curricle.CurricleError, match=message):
        ask_and_tell(Agent(), **changes)
