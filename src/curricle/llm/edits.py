"""How a reflection model is asked for a patch, and how its reply becomes the new text.

A model that must write the whole text again drops lines that the harness needs, and runs into its output limit as the
text grows. So it may reply with only the lines to add.
"""

from __future__ import annotations

import re

# A small model copies the rules that are there, unless each new line must start from an example.
_REQUEST = """\
Write the rules that the instructions lack: one short line for each example that the assistant got wrong, which says \
what kind of input needs what response. Name the kind in two to four words, without quoting the input, so that the \
rule covers similar ones. Take what is right from the feedback, never from the assistant's wrong responses.

Provide them within ``` blocks, and start each line with its example, as in "From Example 1: For". These lines are \
added to the end of the current instructions. To correct the instructions instead, give the whole new instruction, \
keeping what works."""
_START = r"[-*\d. ]*from examples? \d[^:\n]*:"
_RULE = re.compile(rf"^{_START}[* ]*+(?:(?=\s)\s*+(?!{_START}))?(.*)", re.IGNORECASE | re.MULTILINE)


def template() -> str:
    """GEPA's own account of the text and the examples, with our request in place of its last paragraphs."""
    from gepa.strategies.instruction_proposal import InstructionProposalSignature

    opening, examples, _ = InstructionProposalSignature.default_prompt_template.partition("<side_info>\n```")
    return f"{opening}{examples}\n\n{_REQUEST}"


def edited(text: str, block: str) -> str:
    """The block replaces the text, unless it has rules that start from examples. Then the new ones go at the end."""
    if not (rules := _RULE.findall(block)):
        return block
    known = {"- ", *text.splitlines()}
    added = [line for line in dict.fromkeys(f"- {rule.strip()}" for rule in rules) if line not in known]
    return "\n".join([text.rstrip("\n"), *added]) if added else text
