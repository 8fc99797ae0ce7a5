"""A patch writer sees no key, and no data that could pass for part of its prompt."""

import re

import pytest
from gepa import Image
from gepa.strategies.instruction_proposal import InstructionProposalSignature
from hypothesis import given
from hypothesis import strategies as st

from curricle.core.writer_view import for_prompt, masked, unmasked, without_keys

KEY = "madeup12" * 3
FIRST, SECOND = "sk-" + "example1" * 3, "sk-" + "example2" * 3


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=10).map("".join)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)


def structure(text):
    records = for_prompt([{"Output": {"parts": [text]}, "Feedback": text}])
    prompt = InstructionProposalSignature.prompt_renderer(
        {"current_instruction_doc": "Help.", "dataset_with_feedback": records}
    )
    return prompt.count("```"), [line for line in prompt.splitlines() if re.match(r" *#+ ", line)]


@given(texts_of("`", "```", "~", "# Example 2", "## Feedback", " ", "\n", "\r", "\u2028", "a"))
def test_no_text_adds_a_fence_or_a_heading_to_gepas_prompt(text):
    assert structure(text) == structure("Wrong.")


def test_keys_go_and_everything_else_stays():
    picture, rest = Image(url="http://127.0.0.1/a.png?sig=abc123def456"), [1, None, ("a `b` #3",)]
    record = {"said": [f"{KEY} {FIRST}"], "headers": {"X-Api-Key": "abc123def456"}, "picture": picture, "rest": rest}
    expected = record | {"said": ["[secret:MY_API_KEY] [secret]"], "headers": {"X-Api-Key": "[secret]"}}
    assert without_keys(record) == for_prompt(record) == expected


@given(texts_of(KEY, f" {FIRST} ", f" {SECOND} ", "\n", "Use ", "[secret]"))
def test_keys_come_back_after_an_edit_and_a_rename(text):
    shown = masked({"a": text})["a"]
    assert not any(key in shown for key in (KEY, FIRST, SECOND))
    assert unmasked({"b": f"First.\n{shown}\nLast."}, {"a": text}) == {"b": f"First.\n{text}\nLast."}


def test_a_stand_in_quoted_from_feedback_stays_one():
    parent = {"tool.py": f"KEY = '{KEY}'", "prompt": f"Like {FIRST}."}
    edit = masked(parent) | {"prompt": "Never print [secret], or KEY = '[secret:MY_API_KEY]'."}
    assert unmasked(edit, parent) == parent | {"prompt": edit["prompt"]}
