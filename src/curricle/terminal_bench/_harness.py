"""The harness of Terminus 2 is its prompt template."""

from __future__ import annotations

from string import Formatter

from curricle.core.records import Harness

TEMPLATE = "prompt_template.txt"
PLACEHOLDERS = ("{instruction}", "{terminal_state}")


def from_harbor(template: str) -> Harness:
    """With plain braces, since an optimizer that adds JSON or shell to a prompt does not double them."""
    return {TEMPLATE: template.format(instruction=PLACEHOLDERS[0], terminal_state=PLACEHOLDERS[1])}


def to_harbor(harness: Harness) -> str:
    """A template for `str.format`. One that is already written that way is left as it is."""
    text = harness[TEMPLATE]
    if _is_harbor_template(text):
        return text
    text = text.replace("{", "{{").replace("}", "}}")
    for placeholder in PLACEHOLDERS:
        text = text.replace(f"{{{placeholder}}}", placeholder)
    return text


def check_harness(harness: Harness) -> str | None:
    """Why Harbor could not run this harness as it is written, if it could not."""
    if TEMPLATE not in harness:
        return f"The harness has no {TEMPLATE}."
    if extra := sorted(harness.keys() - {TEMPLATE}):
        return f"Harbor would not read {extra[0]}. The harness is {TEMPLATE} alone."
    if dropped := [placeholder for placeholder in PLACEHOLDERS if placeholder not in harness[TEMPLATE]]:
        return f"{TEMPLATE} lacks {' and '.join(dropped)}. Harbor fills in these placeholders, so keep them."
    return None


def _is_harbor_template(text: str) -> bool:
    try:
        fields = {field for _, *rest in Formatter().parse(text) if (field := tuple(rest))[0] is not None}
    except ValueError:
        return False
    return fields == {(placeholder.strip("{}"), "", None) for placeholder in PLACEHOLDERS}
