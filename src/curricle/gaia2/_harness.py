"""The harness of ARE's agent, as two texts: its system prompt and its tool descriptions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

from curricle.core.records import Harness

PROMPT = "system_prompt.md"
TOOLS = "tool_descriptions.md"
PLACEHOLDERS = (
    "<<tool_descriptions>>",
    "<<notification_system_description>>",
    "<<agent_reminder_description>>",
    "<<curent_time_description>>",  # ARE's spelling.
)

_HEADING = re.compile(r"^#+[ \t]*`?(\S+?__\w+)`?:?[ \t\r]*$", re.MULTILINE)
# For the optimizer, which sees this text with no other word on its format.
_PREAMBLE = (
    "Each tool's description stands under a heading with its exact name. A tool that is left out keeps its stock "
    "description. The agent never sees what stands above the first heading."
)


def build_harness(system_prompt: str, tools: Mapping[str, str]) -> Harness:
    sections = (f"## {name}\n{tools[name].strip()}" for name in sorted(tools))
    return {PROMPT: system_prompt, TOOLS: "\n\n".join([_PREAMBLE, *sections]) + "\n"}


def tool_descriptions(harness: Harness) -> dict[str, str]:
    _, *parts = _HEADING.split(harness.get(TOOLS, ""))
    return {name: text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def check_harness(tools: Collection[str], harness: Harness) -> str | None:
    """Why ARE could not run this harness as it is written, if it could not."""
    if PROMPT not in harness:
        return f"The harness has no {PROMPT}."
    if extra := sorted(harness.keys() - {PROMPT, TOOLS}):
        return f"ARE would not read {extra[0]}. The harness is {PROMPT} and {TOOLS}."
    if dropped := [placeholder for placeholder in PLACEHOLDERS if placeholder not in harness[PROMPT]]:
        return f"{PROMPT} lacks {', '.join(dropped)}. ARE fills in these placeholders, so keep them as they are spelt."
    described = tool_descriptions(harness)
    if harness.get(TOOLS, "").strip() and not described:
        return f"{TOOLS} describes no tool. Put each description under a heading such as '## {min(tools)}'."
    if unknown := sorted(described.keys() - set(tools)):
        hint = "".join(f" Did you mean {name}?" for name in get_close_matches(unknown[0], tools, n=1))
        return f"{TOOLS} describes {unknown[0]}, which is not a tool.{hint}"
    return None
