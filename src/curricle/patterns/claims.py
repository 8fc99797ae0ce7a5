"""Checks what a label says against a pattern's failures."""

from __future__ import annotations

import re
from functools import lru_cache

from curricle.patterns.symptoms import Symptoms

MIXED = "Mixed"
REWORDED = "Variously worded"


def bears_out(symptoms: Symptoms, claim: str) -> bool:
    return any(fits(statement, claim) for statement in symptoms.statements())


def fits(statement: str, claim: str) -> bool:
    """An ellipsis in the claim stands for any words."""
    return statement == claim or bool(_matcher(claim).fullmatch(statement))


def with_count(label: str, holding: int, checked: int, size: int) -> str:
    """The label as it is shown, once `checked` of the group's `size` failures have been held against its claim."""
    if holding == checked:
        return label
    if 2 * holding <= checked and not label.startswith((MIXED, REWORDED)):
        label = f"{MIXED}, such as: {label}"
    return f"{label} ({holding:,} of {checked:,}{'' if checked == size else ' checked'})"


@lru_cache(maxsize=1024)
def _matcher(claim: str) -> re.Pattern[str]:
    first, *rest = (rf"(?<![a-z]){re.escape(p)}(?![a-z])" if (p := part.strip()) else "" for part in claim.split("…"))
    later = [*(f"(?>.*?{part})" for part in rest[:-1]), *(f".*{part}" for part in rest[-1:])]
    return re.compile("".join([first, *later]), re.IGNORECASE | re.DOTALL)
