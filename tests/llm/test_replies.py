import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.llm.chat import quote
from curricle.llm.replies import Answer, parse, without_reasoning
from curricle.llm.tokens import clip, count_tokens


class Note(Answer):
    text: str


WRAPPINGS = [
    "%s",
    "```json\n%s\n```",
    "Here is the answer {as asked}:\n```\n%s\n```\nAnything else?",
    '<think>Perhaps {"text": "draft"}, or {"text": </think>\n%s',
    'Perhaps {"text": "draft"}\n</think>\n\n%s',
    'For example {"text": "draft"}. My answer: %s, where {"other": 1} is unused.',
    "[%s]",
    '{"type": "object", "properties": %s}',
]
AWKWARD = st.lists(st.text(max_size=8) | st.sampled_from(["</think>", "<think>", "```", ",}", '{"', "\\", "<|"]))


@settings(deadline=None)
@given(AWKWARD.map(lambda parts: f"a{''.join(parts)}z"), st.sampled_from(WRAPPINGS))
def test_an_answer_is_found_whatever_surrounds_it(text, wrapping):
    assert parse(wrapping % json.dumps({"text": text}), Note).text == text


@settings(deadline=None)
@given(st.text(alphabet='{}[]",:\\ ax1\n'))
def test_junk_raises_only_value_error(reply):
    with pytest.raises(ValueError):
        parse(reply, Note)


@pytest.mark.parametrize("reply", ['<think>Perhaps {"text": "draft"}', '{"a":' * 3000], ids=["unfinished", "looping"])
def test_no_answer_is_made_up(reply):
    with pytest.raises(ValueError, match="no complete JSON"):
        parse(reply, Note)


def test_a_reply_about_reasoning_tags_is_left_whole():
    reply = "Reason inside tags:\n<think>\n...\n</think>\nThen answer."
    assert without_reasoning(reply) == reply


@settings(deadline=None)
@given(AWKWARD.map("".join))
def test_quoted_text_reads_back_and_holds_no_special_token(text):
    assert json.loads(quote({"trace": text})) == {"trace": text}
    assert "<|" not in quote(text)


@settings(deadline=None)
@given(st.text(max_size=400), st.integers(0, 300))
def test_clipped_text_fits_and_text_that_fits_is_untouched(text, tokens):
    assert count_tokens(clip(text, tokens)) <= tokens
    assert (clip(text, tokens) == text) == (count_tokens(text) <= tokens)


def test_clipping_keeps_both_ends():
    clipped = clip("START " + "filler " * 100_000 + "END", 50)
    assert clipped.startswith("START")
    assert clipped.endswith("END")
