"""A reflection model's block either replaces a text or adds to it."""

from gepa.strategies.instruction_proposal import InstructionProposalSignature
from hypothesis import given
from hypothesis import strategies as st

from curricle.llm.edits import edited, template


@given(st.text(), st.text())
def test_additions_never_lose_the_text(text, rule):
    assert edited(text, f"From Example 1: {rule}").startswith(text.rstrip("\n"))


def test_any_other_block_is_the_whole_new_text():
    assert edited("Be kind.", "Be brief.\nExample 1: Hi.") == "Be brief.\nExample 1: Hi."


def test_rules_that_are_there_already_change_nothing():
    assert edited("Be kind.\n- Cite.\n", "From Example 1: Cite.\nFrom Example 2:") == "Be kind.\n- Cite.\n"


def test_rules_are_found_however_a_model_lays_them_out():
    block = "Be kind.\n\nNew rules:\n1. **From Examples 1 and 3:** If late, say: sorry.\r\n- from example 2: Cite."
    assert edited("Be kind.", block) == "Be kind.\n- If late, say: sorry.\n- Cite."


def test_a_rule_may_stand_on_the_line_after_its_example():
    assert edited("Hi.", "From Example 1:\nCite.\n\nFrom Example 2:\nFrom Example 3: Ask.") == "Hi.\n- Cite.\n- Ask."


def test_the_template_opens_as_gepas_does():
    InstructionProposalSignature.validate_prompt_template(template())
    opening = template().partition("Write the rules")[0]
    assert InstructionProposalSignature.default_prompt_template.startswith(opening)
