"""A reflection model's block either replaces a text or adds to it."""

from gepa.strategies.instruction_proposal import InstructionProposalSignature
from hypothesis import given
from hypothesis import strategies as st

from curricle.llm.edits import edited, template


@given(st.text().map("Be kind.".__add__), st.text())
def test_additions_never_lose_the_text(text, rules):
    assert edited(text, f"Additional rules:\n{rules}").startswith(text.rstrip("\n"))


def test_any_other_block_is_the_whole_new_text():
    assert edited("Be kind.", "Be brief.\nAdditional rules:\n1. Cite.") == "Be brief.\nAdditional rules:\n1. Cite."


def test_a_text_that_has_the_heading_itself_can_be_rewritten():
    assert edited("Additional rules:\n- Cite.", "Additional rules:\n- Quote.") == "Additional rules:\n- Quote."


def test_rules_that_are_there_already_change_nothing():
    assert edited("Be kind.\n- Cite.\n", "Additional rules:\n1. Cite.\n* Cite.") == "Be kind.\n- Cite.\n"


def test_an_example_among_the_rules_keeps_its_repeated_lines():
    example = '[\n  {\n  },\n\n  {\n  },\n  "1. end"\n]'
    assert edited("Hi.", f"Additional rules:\n1. Reply like this:\n{example}") == f"Hi.\n- Reply like this:\n{example}"


def test_the_template_opens_as_gepas_does():
    InstructionProposalSignature.validate_prompt_template(template())
    opening = template().partition("Write new rules")[0]
    assert InstructionProposalSignature.default_prompt_template.startswith(opening)
