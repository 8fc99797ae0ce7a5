"""Which lines differ between two texts. difflib takes minutes on a large file with many changes."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence


def changed_lines(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[slice, slice]]:
    """In order, each stretch of `before` with the stretch of `after` that replaces it."""
    in_before, in_after = _distances(before), _distances(after)
    old = new = 0
    while old < len(before) or new < len(after):
        start, new_start = old, new
        while old < len(before) and new < len(after) and before[old] != after[new]:
            # Keep whichever of the two lines comes up sooner on the other side.
            to_keep_old, to_keep_new = in_after(before[old], new), in_before(after[new], old)
            old, new = old + (to_keep_old >= to_keep_new), new + (to_keep_old < to_keep_new)
        if old == len(before) or new == len(after):
            old, new = len(before), len(after)
        if (old, new) != (start, new_start):
            yield slice(start, old), slice(new_start, new)
        old, new = old + 1, new + 1


def _distances(lines: Sequence[str]) -> Callable[[str, int], float]:
    """A function that says how far ahead a line next comes. A common one, such as a blank, counts as further."""
    places = defaultdict(list)
    for number, line in enumerate(lines):
        places[line].append(number)

    def distance(line: str, position: int) -> float:
        found = places.get(line, ())
        at = bisect_left(found, position)
        return (found[at] - position) * len(found) if at < len(found) else float("inf")

    return distance
