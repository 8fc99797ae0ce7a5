"""How a reflection model is asked for a patch, and how its reply becomes the new text.

A model that must write the whole text again drops lines that the harness needs, and runs into its output limit as the
text grows. So for prose it may reply with only the lines to add.
"""

from __future__ import annotations

import re

from curricle.core.components import FENCED, is_prose, placeholders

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
# A heading, an opening tag or a line that ends in a colon belongs with what follows it.
_PARAGRAPH_END = re.compile(r"^(?!#|<\w).*[^:\s][ \t\r]*\n\s*\n", re.MULTILINE)


def template(name: str, text: str) -> str:
    """GEPA's own prompt. For prose, our request stands in place of its last paragraphs."""
    from gepa.strategies.instruction_proposal import InstructionProposalSignature

    theirs = InstructionProposalSignature.default_prompt_template
    opening, examples, _ = theirs.partition("<side_info>\n```")
    return f"{opening}{examples}\n\n{_REQUEST}" if is_prose(name, text) else theirs


def edited(name: str, text: str, block: str) -> str:
    """The block replaces the text, unless it has rules that start from examples. Then the new ones are added."""
    if not (rules := _RULE.findall(block)):
        return block
    known = {"- ", *text.splitlines()}
    if not (added := [line for line in dict.fromkeys(f"- {rule.strip()}" for rule in rules) if line not in known]):
        return text
    end = _end_of_instructions(name, text)
    instructions = "\n".join(filter(None, [text[:end].rstrip("\r\n"), *added]))
    return "\n\n".join(filter(None, [instructions, text[end:]]))


def _end_of_instructions(name: str, text: str) -> int:
    """Where the first paragraph with a placeholder starts. Rules after that would be read as part of the input."""
    if not (spellings := placeholders(name, text).values()):
        return len(text)
    first, unbroken = min(map(text.find, spellings)), FENCED.sub(lambda block: "`" * len(block[0]), text)
    return max((found.end() for found in _PARAGRAPH_END.finditer(unbroken, 0, first)), default=0)
