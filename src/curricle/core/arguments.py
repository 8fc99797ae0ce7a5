"""Checks on arguments that many layers take."""

import math
from collections.abc import Iterable
from typing import Any

from curricle.core.errors import InputError


def check_number(
    name: str, value: Any, least: float, most: float = math.inf, *, whole: bool = False, above: bool = False
) -> None:
    fits = is_number(value) and least <= value <= most and not (above and value == least)
    if not fits or (whole and value != int(value)) or (whole and isinstance(value, float)):
        bounds = f"above {least:g}" if above else f"of at least {least:g}"
        bounds += f" and at most {most:g}" if most < math.inf else ""
        raise InputError(f"{name} is {value!r}. Give a {'whole ' if whole else ''}number {bounds}.")


def is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool) and math.isfinite(value)


def listed(name: str, values: Iterable[Any], of: str = "ids") -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {values!r:.60}. Give a list of {of}.")
    # A set's order changes from one process to the next, and the draws would change with it.
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)
