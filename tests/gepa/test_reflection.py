"""What the reflection is shown, which component it is aimed at, and which of its replies count."""

import json
from dataclasses import replace

import pytest
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
from skills import SEED, TRAIN, Agent, settings

from curricle.core.items import as_items
from curricle.curriculum.interface import Brief, Example
from curricle.gepa._components import least_tried
from curricle.gepa._records import CONTEXT_KEY, reflective_dataset
from curricle.gepa._reflection import Reflection
from curricle.gepa._rollouts import AdapterRunner


class Mute(Agent):
    propose_new_texts = None


def brief_for(agent, harness=SEED):
    """A batch that fails on paging and on units and passes on dates, with one more failure and one more pass."""
    items = as_items([TRAIN[n] for n in (1, 2, 0, 7, 6)], "train")
    rollouts = AdapterRunner(agent, settings()).evaluate(harness, items, traced=True)
    examples = [Example(items[3], rollouts[3], "paging"), Example(items[4], rollouts[4])]
    brief = Brief(1, "seed", harness, items[:3], rollouts[:3], "", "p1", "Recurring weakness: paging", ["too vague"])
    return replace(brief, labels=["paging", "units", ""], examples=examples, kept_patches=["It mended dates."])


def records_for(agent):
    return reflective_dataset(agent, brief_for(agent), ["prompt"], settings())


def patch_by(agent=None, **writer):
    agent = agent or Mute()
    return Reflection(agent, writer, settings()).patch(brief_for(agent), records_for(agent), ["prompt"])


def test_each_record_of_the_batch_has_its_own_pattern_and_what_they_share_is_said_once():
    records = records_for(Agent()).dataset["prompt"]
    assert [record["id"] for record in records] == [f"train-{n}" for n in (1, 2, 0, 7, 6)]
    assert [record[CONTEXT_KEY].split()[:1] for record in records] == [["paging"], ["units"], ["None."], [], []]
    assert [str(records).count(shared) for shared in ("Recurring", "too vague", "mended dates")] == [1, 1, 1]


def test_labels_stay_with_their_records_when_the_adapter_sorts_skips_and_raises():
    class Choosy(Agent):
        def make_reflective_dataset(self, *job):
            records = super().make_reflective_dataset(*job)["prompt"]
            if not (failures := [record for record in reversed(records) if record["Feedback"] != "Passed."]):
                raise LookupError("Nothing to reflect on.")
            return {"prompt": failures}

    labels = {record["id"]: record[CONTEXT_KEY].split()[:1] for record in records_for(Choosy()).dataset["prompt"]}
    assert labels == {"train-1": ["paging"], "train-2": ["units"], "train-7": []}


def test_the_reflection_is_shown_no_key(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", key := "9f8e7d6c5b4a39281706")
    agent = Agent()
    agent.make_reflective_dataset = lambda *_: {"prompt": [{"Calls": [{"header": key}]}]}
    assert "Calls" in (shown := str(records_for(agent).dataset)) and key not in shown


@pytest.mark.parametrize(
    "reply",
    [
        "<think>It might read ```\nDraft\n``` but wait",
        "<think>Done.</think>",
        "Here it is:\n```\nMind paging, and",
        "```\nReply as in\n```json\n{}\n```\nand never",
        "",
        None,
    ],
)
def test_an_unfinished_reply_is_no_patch_and_the_note_says_why(reply):
    patch = patch_by(reflection_lm=lambda _: reply)
    assert patch.harness is None and "max_tokens" in patch.note


@pytest.mark.parametrize(
    "reply", ["<think>Try ```\nDraft\n```?</think>\n```\nFinal.\n```", "Hmm.\n</think>\nFinal.", "Final.\n```"]
)
def test_reasoning_before_a_whole_answer_is_left_out(reply):
    assert patch_by(reflection_lm=lambda _: reply).harness == {"prompt": "Final."}


def limited_to(size, shown):
    def propose(candidate, dataset, components):
        if len(json.dumps(dataset)) > size:
            raise ValueError("This model's maximum context length was exceeded (context_length_exceeded)")
        shown.extend(dataset["prompt"])
        return {"prompt": "Better."}

    return propose


def test_on_overflow_the_examples_go_first_and_the_batch_stays_whole():
    size = len(json.dumps(records_for(Mute()).dataset))
    assert patch_by(custom_candidate_proposer=limited_to(size - 1, shown := [])).harness
    assert shown == records_for(Mute()).dataset["prompt"][:3]


@pytest.mark.parametrize(
    "trace", ["step\n" * 9000, [{"role": "tool", "content": "ok"}] * 9000, {"log": ["x" * 9**5]}], ids=type
)
def test_a_long_record_is_shortened_and_keeps_its_feedback(trace):
    class Verbose(Mute):
        def make_reflective_dataset(self, *job):
            return {"prompt": [{"Trace": trace, **one} for one in super().make_reflective_dataset(*job)["prompt"]]}

    assert patch_by(Verbose(), custom_candidate_proposer=limited_to(9000, shown := [])).harness
    assert len(shown) == 3 and "first page" in shown[0]["Feedback"] and "left out" in str(shown[0]["Trace"])


def test_then_records_are_set_aside_and_in_the_end_the_patch_is_given_up():
    assert patch_by(custom_candidate_proposer=limited_to(420, shown := [])).harness
    assert len(shown) == 1 and "Recurring" in shown[0][CONTEXT_KEY]
    patch = patch_by(custom_candidate_proposer=limited_to(9, []))
    assert patch.harness is None and "too long" in patch.note


def test_replies_that_were_paid_for_before_an_outage_are_on_the_bill():
    def model(prompt):
        model.total_cost += 0.25
        raise ConnectionError

    model.total_cost = 0.0
    with pytest.raises(ConnectionError) as raised:
        patch_by(reflection_lm=model)
    assert raised.value.usd == 0.25


def test_a_key_in_the_harness_is_kept_from_the_model_and_is_back_in_its_patch(monkeypatch):
    monkeypatch.setenv("DESK_API_KEY", key := "correct-horse-battery-staple")
    agent, prompts = Mute(), []

    def model(prompt):
        prompts.append(prompt)
        return f"```{prompt.split('```')[1]}Mind paging.\n```"

    brief = brief_for(agent, {"prompt": f"Sign in with {key} first."})
    patch = Reflection(agent, {"reflection_lm": model}, settings()).patch(brief, records_for(agent), ["prompt"])
    assert key not in prompts[0] and patch.harness == {"prompt": f"Sign in with {key} first.\nMind paging."}


def test_a_strategy_that_asks_for_the_models_options_gets_them():
    class Strategy:
        def bind_lm_kwargs(self, options):
            self.options = options

        def reflect(self, *job):
            return ReflectionProposal({"prompt": self.options["stop"]}), self

    assert patch_by(reflection_strategy=Strategy(), reflection_lm_kwargs={"stop": "End."}).harness == {"prompt": "End."}


def test_it_aims_at_each_component_that_the_patterns_failures_used_before_any_again():
    class Routed(Agent):
        def make_reflective_dataset(self, candidate, evaluation, components):
            records = super().make_reflective_dataset(candidate, evaluation, components)
            uses = {"router": "The agent", "pages": "first page", "lengths": "metres", "calendar": "Passed"}
            return {name: [one for one in records[name] if uses[name] in one["Feedback"]] for name in components}

    brief = brief_for(Routed(), {"calendar": "Mind dates.", "lengths": "", "router": "", "pages": ""})
    for turn in range(4):
        first = least_tried(Routed(), brief, settings(), turn)
        assert sorted([*first.components, *first.untried]) == ["pages", "router"]
        second = least_tried(Routed(), replace(brief, tried_components=first.components), settings(), turn)
        assert (second.components, second.untried) == (first.untried, [])
