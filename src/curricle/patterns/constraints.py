"""Cannot-link hints, for what the likeness of two texts cannot tell."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations, takewhile

import numpy as np

from curricle.patterns.clustering import Floats
from curricle.patterns.features import Observed
from curricle.patterns.vocabulary import WORD, says_why

_TEMPLATE_FAILURES = 15
_TEMPLATE_SHARE = 0.02
_SAME_TEMPLATE = 0.6
_INTERCHANGEABLE = 0.2


def part_distinct_messages(similarity: Floats, observed: Sequence[Observed], causes: Sequence[list[str]]) -> None:
    """Lower the similarity of rows to zero where their messages must have different causes, however alike they read.

    That is so if one failure has both messages, or if each recurs word for word and
    they fall on different scenarios. `causes` has each row's messages, the main one first.
    """
    rows_of = defaultdict(list)
    for row, found in enumerate(causes):
        for main in found[:1]:
            rows_of[main].append(row)
    distinct = {(found[0], cause) for found in causes for cause in found[1:] if cause in rows_of}
    least = max(_TEMPLATE_FAILURES, _TEMPLATE_SHARE * sum(each.count for each in observed))
    templates = {
        main: {scenario for row in rows for scenario in observed[row].scenarios}
        for main, rows in rows_of.items()
        if sum(observed[row].count for row in rows) >= least
    }
    for one, other in combinations(templates, 2):
        if not _differ_in_one_slot(one, other) and _overlap(templates[one], templates[other]) < _INTERCHANGEABLE:
            distinct.add((one, other))
    for one, other in distinct:
        for block in (np.ix_(rows_of[one], rows_of[other]), np.ix_(rows_of[other], rows_of[one])):
            similarity[block] = np.minimum(similarity[block], 0)


def _differ_in_one_slot(one: str, other: str) -> bool:
    first, second = (list(filter(says_why, WORD.findall(text.lower()))) for text in (one, other))
    shared = sum(sum(takewhile(bool, map(str.__eq__, first[::way], second[::way]))) for way in (1, -1))
    return shared >= _SAME_TEMPLATE * math.sqrt(len(first) * len(second))


def _overlap(one: Collection[str], other: Collection[str]) -> float:
    return len(set(one) & set(other)) / math.sqrt(len(set(one)) * len(set(other)) or 1)
