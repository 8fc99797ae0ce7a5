"""A reflection model's block either replaces a text or adds to it."""

import pytest
from gepa.strategies.instruction_proposal import InstructionProposalSignature
from hypothesis import given
from hypothesis import strategies as st

from curricle.llm.edits import edited, template


@given(st.lists(st.text() | st.sampled_from(["{question}", "\n\n", "```"])).map("".join), st.text())
def test_additions_never_lose_the_text(text, rule):
    rest = iter(new := edited("prompt", text, f"From Example 1: {rule}"))
    assert all(character in rest for character in "".join(text.split()))
    assert "{" in text or new.startswith(text.rstrip("\r\n"))


def test_any_other_block_is_the_whole_new_text():
    assert edited("prompt", "Be kind.", "Be brief.\nExample 1: Hi.") == "Be brief.\nExample 1: Hi."


def test_rules_that_are_there_already_change_nothing():
    assert edited("prompt", "Be kind.\n- Cite.\n", "From Example 1: Cite.\nFrom Example 2:") == "Be kind.\n- Cite.\n"


def test_rules_are_found_however_a_model_lays_them_out():
    block = "Be kind.\n\nNew rules:\n1. **From Examples 1 and 3:** If late, say: sorry.\r\n- from example 2: Cite."
    assert edited("prompt", "Be kind.", block) == "Be kind.\n- If late, say: sorry.\n- Cite."


def test_a_rule_may_stand_on_the_line_after_its_example():
    assert (
        edited("prompt", "Hi.", "From Example 1:\nCite.\n\nFrom Example 2:\nFrom Example 3: Ask.")
        == "Hi.\n- Cite.\n- Ask."
    )


@pytest.mark.parametrize(
    "form",
    [
        "Question: {question}\nAnswer:",
        "Context: {{ context }}\n\nQuestion: {{ question }}\n",
        "## Question\n\n{question}",
        "Question:\r\n\r\n{question}",
        "<question>\n\n{question}\n\n</question>",
        "```\nimport this\n\n{code}\n```",
    ],
)
def test_rules_go_before_the_part_that_is_filled_in(form):
    once = edited("prompt", f"Be kind.\n\nBe brief.\n\n{form}", "From Example 1: Cite.")
    assert edited("prompt", once, "From Example 1: Ask.") == f"Be kind.\n\nBe brief.\n- Cite.\n- Ask.\n\n{form}"
    assert edited("prompt", form, "From Example 1: Cite.") == f"- Cite.\n\n{form}"


def test_the_template_opens_as_gepas_does():
    InstructionProposalSignature.validate_prompt_template(ours := template("prompt", "Be kind."))
    opening, request, _ = ours.partition("Write the rules")
    assert request and InstructionProposalSignature.default_prompt_template.startswith(opening)
