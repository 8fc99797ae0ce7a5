"""What is expected of a patch before it is checked.

Every size is in standard deviations of one score, which for pass or fail is about 50 points.
"""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from curricle._lineage import Edit
from curricle.evaluation.gains.correlation import Correlation
from curricle.evaluation.validation.sampling import Floats

# The prior mean of a patch. The run moves each of these by the shared effects below.
_LIFT = 0.8  # On the pattern's other failures, if it was cured outright: most of the way to the usual score.
_BONUS = 0.008  # Elsewhere, if it was cured outright: what mends one fault tends to mend its neighbours.
_HARM = 0.025  # Elsewhere, if it was not cured at all: a blind edit breaks more than it mends.

# Effects that all patches share, with their prior standard deviations.
_ANY_PATCH, _CURE, _EARLY_CURE, _CURE_LIFT, REGRESSION, VALIDATION = range(6)
SHARED_SDS = {
    _ANY_PATCH: 0.008,
    _CURE: 0.012,
    _EARLY_CURE: 0.04,  # The first patches find the easy gains.
    _CURE_LIFT: 0.15,
    REGRESSION: 0.5,  # The error in how far scores regress to the mean, so that mends alone prove no gain.
    VALIDATION: 0.2,  # Validation tasks may be harder or easier than training scenarios.
}
_EARLY_DECAY = 0.8  # For each generation.

# The spread between patches. One filter runs for each pair of multiples, and the data weigh them.
_SIDE_EFFECT_SD = 0.4  # Times the churn: a patch that changes few scores cannot move their mean far.
_LEAST_SIDE_EFFECT_SD = 0.008
_LIFT_SD = 0.2
_UNCURED_LIFT = 0.25  # The part of that spread that is left when the batch showed no cure.
_BY_HAND_SD = 0.2  # Nothing is known of an edit by hand, which may be any size.
_MULTIPLES = np.array(list(product((0.4, 1.2, 3.5), (0.4, 1.6))))
WEIGHTS = _MULTIPLES[:, 0] ** -0.7  # Most patches are small.


def of_patch(edit: Edit, generation: int, correlation: Correlation, size: int) -> tuple[Floats, Floats, Floats]:
    """For the change in level and for the lift: their loadings on the shared effects, means and spreads."""
    loadings, spreads = np.zeros((2, size)), np.zeros((len(_MULTIPLES), 2, 2))
    if (cure := edit.cure) is None:
        spreads[:, 0, 0] = _BY_HAND_SD**2
        return loadings, np.zeros(2), spreads
    lift, promise = np.array([edit.share, 1.0]), edit.promise
    loadings[0, [_ANY_PATCH, _CURE, _EARLY_CURE]] = 1.0, promise, math.sqrt(promise) * _EARLY_DECAY**generation
    loadings *= min(correlation.reach, 1)  # Narrow patches share little, so one unlucky check cannot condemn them all.
    loadings[:, _CURE_LIFT] = cure * lift
    means = _LIFT * cure * lift + [_BONUS * promise - _HARM * (1 - promise) ** 2, 0.0]
    lift_sds = _LIFT_SD * (_UNCURED_LIFT + (1 - _UNCURED_LIFT) * cure) * _MULTIPLES[:, 1]
    spreads += lift_sds[:, None, None] ** 2 * np.outer(lift, lift)
    side_effect_sd = max(_SIDE_EFFECT_SD * correlation.churn, _LEAST_SIDE_EFFECT_SD)
    spreads[:, 0, 0] += (side_effect_sd * _MULTIPLES[:, 0]) ** 2
    return loadings, means, spreads
