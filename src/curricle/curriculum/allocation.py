"""How the budget is shared between finding failures, patches, checks and the run-off."""

from __future__ import annotations

import math

from curricle.core.errors import InputError, suggest
from curricle.core.records import Setup
from curricle.curriculum.settings import Settings
from curricle.curriculum.state import State
from curricle.evaluation.validation.validator import METHODS
from curricle.execution.budget import Budget

_PATCH_IN_ROLLOUTS = 7.87 / 1.07  # Until prices say otherwise: the ratio in ActiveSaddler's published run.
_PATCH_SHARE = 0.5  # Patches may cost this much of what the rollouts do.
_LEAST_PATCHES = 3  # However dear they are.
_CHECK_SHARE, _CHECK_SIZES = 0.02, (5, 20)  # The earlier passes that a patch is run on, and the fewest and most.
_SURVEY_SHARE, _SURVEY_FAILURES = 0.22, 26  # A longer survey only finds failures that go stale before their turn.
_RUN_OFF_SHARE = 0.12  # Kept back while it is in doubt whether the seed has been beaten.
_SURE = 2.5  # Standard deviations.
_OPEN_ENDED_PASSES = 6  # With no budget, plan as if this many passes over the items were always left.


def validation_share(settings: Settings, tasks: int) -> int:
    """The validation tasks in one candidate's round."""
    if settings.validation not in METHODS:
        raise InputError(f"Unknown validation {settings.validation!r}. {suggest(str(settings.validation), METHODS)}")
    least = min(len(set(settings.pinned_tasks)) + 1, tasks)
    return tasks if settings.validation == "full" else max(round(settings.validation_fraction * tasks), least)


def check_size(total: float) -> int:
    """A very small budget gets less than the fewest, so that it still buys a patch."""
    return int(max(min(_CHECK_SHARE * total + 0.5, _CHECK_SIZES[1]), min(_CHECK_SIZES[0], total // 10), 2))


def cost_of_a_patch(settings: Settings, tasks: int, total: float) -> int:
    """The rollouts that judging one cannot do without."""
    check = check_size(total) + len(set(settings.pinned_tasks))
    validation = check if settings.samples_adaptively else validation_share(settings, tasks)
    return settings.batch_size + len(settings.pinned_scenarios) + validation


def affordable(settings: Settings, max_rollouts: int | None, max_usd: float | None) -> float:
    """The rollouts that both ceilings allow, as far as stated prices tell."""
    by_price = max_usd / settings.usd_per_rollout if max_usd and settings.usd_per_rollout else math.inf
    return min(max_rollouts or math.inf, by_price)


def check_budget(setup: Setup, settings: Settings, max_rollouts: int | None, max_usd: float | None) -> None:
    """There must be enough to score the seed, find failures, try one patch and validate it."""
    tasks, sorting = len(setup.validation), len(setup.train) * (settings.order not in (None, "shuffled"))
    seed = min(len(set(settings.pinned_tasks)) + 2, tasks) if settings.samples_adaptively else tasks
    draws = settings.batch_size * (1 + (settings.method == "default"))
    least = seed + sorting + draws + cost_of_a_patch(settings, tasks, 0)
    if max_rollouts is not None and max_rollouts < least:
        raise InputError(
            f"A budget of {max_rollouts} rollouts is too small for one candidate. Raise it to at least {least}."
        )
    price = least * (settings.usd_per_rollout or 0) + (settings.usd_per_patch or 0)
    if max_usd is not None and max_usd < price:
        raise InputError(f"A ceiling of ${max_usd:g} is too small for one candidate. Raise it to at least ${price:g}.")


def expected_patches(setup: Setup, settings: Settings, max_rollouts: int | None, max_usd: float | None) -> int | None:
    """Roughly how many candidates the budget buys. None if nothing bounds it."""
    settings, tasks, size = settings.resolved(), len(setup.validation), settings.batch_size
    rollout_usd, patch_usd = settings.usd_per_rollout or 0, settings.usd_per_patch or 0
    rollouts = affordable(settings, max_rollouts, max_usd)
    each = 2 * size + validation_share(settings, tasks) / 2  # If half of them reach validation.
    if settings.samples_adaptively:
        patch = patch_usd / rollout_usd if rollout_usd and settings.usd_per_patch is not None else _PATCH_IN_ROLLOUTS
        each = max(patch / _PATCH_SHARE, (2 * size + 1.5 * check_size(rollouts)) / (1 - _SURVEY_SHARE))
    else:
        rollouts -= tasks
    price = each * rollout_usd + patch_usd
    count = min(rollouts / each, max_usd / price if max_usd and price else math.inf)
    return None if math.isinf(count) else max(round(count), 1)


class Allocation:
    def __init__(self, budget: Budget, state: State, settings: Settings, may_end_early: bool = False) -> None:
        self.may_end_early = may_end_early
        self.budget, self._state, self._settings = budget, state, settings

    @property
    def left(self) -> float:
        left = self.budget.left
        return _OPEN_ENDED_PASSES * sum(map(len, self._state.items.values())) if math.isinf(left) else left

    @property
    def total(self) -> float:
        return self.budget.spent + self.left

    @property
    def check_size(self) -> int:
        return check_size(self.total)

    @property
    def round_size(self) -> int:
        """As many as can run at once, unless the budget would then be gone in a few rounds."""
        return max(min(self._settings.round_size or 1, int(_CHECK_SHARE * self.total)), 1)

    @property
    def patch_rollouts(self) -> int:
        later_pins = len(self._state.pinned) - len(set(self._settings.pinned_scenarios))
        return cost_of_a_patch(self._settings, len(self._state.items["validation"]), self.total) + later_pins

    @property
    def run_off(self) -> int:
        """The rollouts to keep for choosing the winner and giving it a validation score."""
        state = self._state
        if not self._settings.samples_adaptively or len(state.kept) == 1:
            return 0
        gain = state.estimates().gain(state.parent)
        return self.check_size if gain.mean > _SURE * gain.sd else int(_RUN_OFF_SHARE * self.total)

    @property
    def spare(self) -> int:
        """What is left beside the run-off."""
        return max(int(self.left - self.run_off), 0)

    @property
    def room_to_check(self) -> int:
        """What is left beside the other patches that are on their way."""
        return self.budget.room(max(len(self._state.briefs) - 1, 0) * self.patch_rollouts)

    @property
    def surplus(self) -> int:
        """For each patch still to come, the rollouts beyond what judging it is likely to take."""
        return int(self.spare / max(self.patches_left, 1) - self.patch_rollouts - self.check_size / 2)

    @property
    def patches_left(self) -> float:
        patch, rollout = self.budget.patch_price, self.budget.rollout_price
        cost = _PATCH_IN_ROLLOUTS if not patch.known or (patch.mean and not rollout.typical) else patch.mean
        cost /= rollout.typical if patch.known and rollout.typical else 1
        # Judging a patch takes several narrow rounds, so on many slots it is dear in time, whatever its price.
        cost = max(cost, self.round_size - 1)
        if not cost or math.isinf(self.budget.left):
            return math.inf
        return max(self.total * _PATCH_SHARE // cost, _LEAST_PATCHES) - self._state.patches

    def patches_that_fit(self, rollouts_each: int) -> int:
        """Of the step's proposals. While nobody knows what a patch costs, a dollar ceiling allows one at a time."""
        budget, price = self.budget, self.budget.patch_price
        most = 1 if budget.limits.usd is not None and not price.known else self._settings.proposals
        kept_back = 0 if math.isinf(budget.left) else budget.left - self.spare
        fits = (n for n in range(most, 0, -1) if budget.left_after(n * price.at_most) - kept_back >= n * rollouts_each)
        return next(fits, 0)

    @property
    def survey(self) -> int:
        """Scenarios to see before the first patch."""
        if self._state.patches or self.may_end_early or math.isinf(self.budget.left):
            return 0
        return int(min(_SURVEY_SHARE * self.total, _SURVEY_FAILURES / self._state.new_failing.rate))
