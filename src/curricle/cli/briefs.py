"""A brief and its examples, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from curricle.cli.terminal import say
from curricle.core.items import as_text
from curricle.core.wording import counted, percent

_PRINTED_TOKENS = 6000


def print_brief(asked: dict[str, Any]) -> None:
    brief, left = asked["brief"], asked["briefs_left"]
    budget = f" of {asked['max_rollouts']:,}" if asked["max_rollouts"] else ""
    outlook = f" The budget buys about {counted(left, 'more brief')}." if left else " This may be the last brief."
    say(f"Step {brief['step']}, after {asked['rollouts']:,}{budget} rollouts.{outlook * (left is not None)}")
    if brief["pattern"]:
        say(brief["pattern"])
    print_examples(brief["examples"] + brief["more_examples"], "Earlier runs, for context:", len(brief["examples"]))
    for attempt in brief["failed_attempts"]:
        say(f"\nAn earlier edit: {_indented(attempt)}")
    for patch in brief["kept_patches"]:
        say(f"\nAn earlier edit that was kept: {_indented(patch)}")
    say(f"\nEdit the files in {asked['folder']}")
    if brief["files"] != ["*"]:
        say(f"Change only those that match: {', '.join(brief['files'])}")
    if brief["rules"]:
        say(f"Rules: {brief['rules']}")
    say('Then: curricle tell --note "what the edit does", or curricle tell --decline "why not"')
    say("For more of this pattern: curricle failures. To stop and take the best so far: curricle finish")


def print_examples(examples: Sequence[dict[str, Any]], heading: str, before_heading: int) -> None:
    from curricle.project.proposers import fitted

    whole = [{name: one[name] for name in ("pattern", "input", "output", "feedback", "trace")} for one in examples]
    for number, (example, fields) in enumerate(zip(examples, shown := fitted(whole, _PRINTED_TOKENS), strict=True)):
        if number == before_heading:
            say(f"\n{heading}")
        say(f"\n{_indented(example['id'])} scored {percent(example['score'])}")
        for name, value in fields.items():
            if value not in (None, ""):
                say(f"  {name}: {_indented(value)}")
    if shown != whole:
        say("\nLong fields were cut at [...]. --json has them whole.")


def _indented(value: Any) -> str:
    """So that no line of it can pass for another example."""
    return as_text(value).replace("\n", "\n    ")
