"""How a reflection model is asked for a patch, and how its reply becomes the new text.

A model that must write the whole text again drops lines that the harness needs, and runs into its output limit as the
text grows. So it may reply with only the lines to add.
"""

from __future__ import annotations

import re

# Asked for rules in general, a small model copies those that are there. Numbering keeps it on the examples.
_REQUEST = """\
Write new rules for the examples that the assistant got wrong, in their order, one numbered line each, in the form \
"1. situation: right response". Describe the situation in a few words, so that the rule covers similar inputs. Take \
the right response from the feedback, never from the assistant.

Provide them within ``` blocks. If they are to be added to the end of the current instructions, the first line of the \
block must be "Additional rules:". To correct the instructions instead, give the whole new instruction, keeping what \
works."""
_ADDITIONS = re.compile(r"[#*\s]*additional rules\b[*:]*", re.IGNORECASE)
_LIST_MARK = re.compile(r"^(\d+[.)]|[-*•]) +")


def template() -> str:
    """GEPA's own account of the text and the examples, with our request in place of its last paragraphs."""
    from gepa.strategies.instruction_proposal import InstructionProposalSignature

    opening, examples, _ = InstructionProposalSignature.default_prompt_template.partition("<side_info>\n```")
    return f"{opening}{examples}\n\n{_REQUEST}"


def edited(text: str, block: str) -> str:
    """The block replaces the text, unless it is headed as additions. Then its lines that are new go at the end."""
    if not (heading := _ADDITIONS.match(block)) or _ADDITIONS.match(text):
        return block
    lines = (whole := text.rstrip("\n")).splitlines()
    known, added = set(lines), []
    for line in block[heading.end() :].strip().splitlines():
        # Numbers would clash with those of the last patch, and hide that a rule is there already.
        line = _LIST_MARK.sub("- ", line.rstrip())
        if line not in known or not line.startswith("- "):
            known.add(line)
            added.append(line)
    return "\n".join([whole, *added]) if added else text
