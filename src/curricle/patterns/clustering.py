"""Agglomerative clustering that needs neither a number of groups nor a distance in the embedder's own units."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from curricle.patterns.features import Observed
from curricle.patterns.vocabulary import WORD, says_why

Floats = NDArray[np.floating[Any]]

_SAME_CENTRE = 0.3
_CAUTION = 0.4
_FEW = 4
_PRIOR_FAILURES = 2
_NEIGHBOUR_TO_COHESION = 0.8
_TEMPLATE_FAILURES = 15
_TEMPLATE_SHARE = 0.02
_SAME_TEMPLATE = 0.6
_INTERCHANGEABLE = 0.2


def cluster(similarity: Floats, counts: Floats) -> list[list[int]]:
    """Groups of rows, where row `i` stands for `counts[i]` identical failures.

    Two groups merge while their mean similarity, over the geometric mean of their own cohesions, is high enough.
    That ratio estimates the cosine between their true centres. So loose prose merges at a low similarity,
    while two messages that each recur word for word must be close.
    """
    between = similarity.copy()
    np.fill_diagonal(between, -np.inf)
    size = counts.astype(float)
    prior = _typical_cohesion(between, size)
    within = size * (size - 1)  # Similarity summed over a group's ordered pairs.

    def scale_of(rows: Any) -> Any:
        cohesion = (within[rows] / size[rows] + _PRIOR_FAILURES * prior) / (size[rows] - 1 + _PRIOR_FAILURES)
        return np.maximum(cohesion, 0.02) ** -0.5

    scale = scale_of(slice(None))
    groups = {row: [row] for row in range(len(size))}
    # An upper bound on each row's best ratio, checked only when it comes out on top.
    bound = np.full(len(size), np.inf)
    needed = _SAME_CENTRE + _CAUTION * _FEW / (_FEW + size.sum())  # With few failures, cohesion is only a guess.
    while bound[row := int(bound.argmax())] >= needed:
        ratios = between[row] * scale * scale[row]
        other = int(ratios.argmax())
        if ratios[other] < bound[row]:
            bound[row] = ratios[other]
            continue
        within[row] += within[other] + 2 * between[row, other] * size[row] * size[other]
        share = float(size[other] / (size[row] + size[other]))
        between[row] = between[:, row] = (1 - share) * between[row] + share * between[other]
        between[:, other] = -np.inf
        size[row] += size[other]
        scale[row] = scale_of(row)
        bound[row], bound[other] = np.inf, -np.inf
        groups[row] += groups.pop(other)
    return sorted(sorted(group) for group in groups.values())


def bisect(vectors: Floats) -> NDArray[np.bool_]:
    """Which rows belong to the smaller of two natural halves. None does, if the rows are all alike."""
    from scipy.linalg import svd

    centred = vectors - vectors.mean(axis=0)
    side: NDArray[np.bool_] = centred @ svd(centred[:2000], full_matrices=False)[2][0] > 1e-4
    for _ in range(10):
        if not side.any() or side.all():
            return np.zeros(len(side), dtype=bool)
        one, other = centred[side].mean(axis=0), centred[~side].mean(axis=0)
        side = (centred - (one + other) / 2) @ (one - other) > 0
    return side if side.mean() <= 0.5 else ~side


def _typical_cohesion(between: Floats, size: Floats) -> float:
    """What to expect within a group too small to tell, judged by how near failures are to their neighbours."""
    nearest = np.where(size > 1, 1.0, between.max(axis=1).clip(min=0))
    return _NEIGHBOUR_TO_COHESION * float((nearest @ size + 9) / (size.sum() + 10))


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
