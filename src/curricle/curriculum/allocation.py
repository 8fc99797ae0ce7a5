"""How the budget is shared between finding failures, patches, checks and the run-off."""

from __future__ import annotations

import math

from curricle._errors import InputError, suggest
from curricle._records import Setup
from curricle._spending.budget import Budget
from curricle.curriculum.settings import Settings
from curricle.curriculum.state import State
from curricle.evaluation.validation.validator import METHODS

_PATCH_IN_ROLLOUTS = 7.87 / 1.07  # Until prices say otherwise: the ratio in ActiveSaddler's published run.
_PATCH_SHARE = 0.5  # Patches may cost this much of what the rollouts do.
_LEAST_PATCHES = 3  # However dear they are.
_RUN_OFF_SHARE = 0.12  # Kept back to choose the winner.
_SEED_SHARE = 0.025  # For the seed's first validation tasks.
_CHECK_SHARE = 0.125  # The most that the checks after one patch may take.
_SURVEY_POWER = 0.75  # As in bandits with unlimited arms, the survey grows more slowly than the budget.
_SURVEY_SHARE = 0.27
_SURVEY_BATCHES = 30  # A longer survey only finds failures that will have gone stale when their turn comes.
_CHECKS_FOR_EACH = 20  # Spare rollouts for each kept patch that go first to ranking it. Fewer if patches are narrow.
_WIDE = 2  # Patches with this reach nearly all break something, so there is little hope of a clean one.
_LEAST_HOPE = 0.25  # Enough checking is left to catch one that breaks a great deal.
_HALF_SURE = 4  # With this many beyond those, a retry is as likely as not to be checked as well as the first try.
_RETRY_FAILS = 0.55
_ROLLOUT_WORTH = 0.45  # What the whole budget is expected to gain if spent on patches, in standard deviations.
_RERUNS = 0.5  # For each scenario of a batch, how often the parent must be run on it again.
_PATCHES_USED = 0.85  # Of those that the budget allows, since checks and draws take the place of some.
_OPEN_ENDED_PASSES = 6  # With no budget, plan as if this many passes over the items were always left.


def validation_share(settings: Settings, tasks: int) -> int:
    """The validation tasks in one candidate's round."""
    if settings.validation not in METHODS:
        raise InputError(f"Unknown validation {settings.validation!r}. {suggest(str(settings.validation), METHODS)}")
    least = min(len(set(settings.pinned_tasks)) + 1, tasks)
    return tasks if settings.validation == "full" else max(round(settings.validation_fraction * tasks), least)


def cost_of_a_patch(settings: Settings, tasks: int) -> int:
    """The rollouts that judging one cannot do without."""
    validation = len(set(settings.pinned_tasks)) if settings.samples_adaptively else validation_share(settings, tasks)
    return settings.batch_size + len(settings.pinned_scenarios) + validation


def affordable(settings: Settings, max_rollouts: int | None, max_usd: float | None) -> float:
    """The rollouts that both ceilings allow, as far as stated prices tell."""
    by_price = max_usd / settings.usd_per_rollout if max_usd and settings.usd_per_rollout else math.inf
    return min(max_rollouts or math.inf, by_price)


def check_budget(setup: Setup, settings: Settings, max_rollouts: int | None, max_usd: float | None) -> None:
    """There must be enough to score the seed, find failures, try one patch and validate it."""
    tasks, sorting = len(setup.validation), len(setup.train) * (settings.order not in (None, "shuffled"))
    seed = 2 * min(len(set(settings.pinned_tasks)) + 2, validation_share(settings, tasks)) - len(settings.pinned_tasks)
    draws = settings.batch_size * (1 + (settings.method == "default"))
    least = (seed if settings.samples_adaptively else tasks) + sorting + draws + cost_of_a_patch(settings, tasks)
    if max_rollouts is not None and max_rollouts < least:
        raise InputError(
            f"A budget of {max_rollouts} rollouts is too small for one candidate. Raise it to at least {least}."
        )
    price = least * (settings.usd_per_rollout or 0) + (settings.usd_per_patch or 0)
    if max_usd is not None and max_usd < price:
        raise InputError(f"A ceiling of ${max_usd:g} is too small for one candidate. Raise it to at least ${price:g}.")


def expected_patches(
    setup: Setup, settings: Settings, max_rollouts: int | None, max_usd: float | None, failure_rate: float = 0.5
) -> int | None:
    """Roughly how many candidates the budget buys. None if nothing bounds it."""
    settings, tasks, size = settings.resolved(), len(setup.validation), settings.batch_size
    rollout_usd, patch_usd = settings.usd_per_rollout or 0, settings.usd_per_patch or 0
    rollouts = affordable(settings, max_rollouts, max_usd)
    each = 2 * size + validation_share(settings, tasks) / 2  # If half of them reach validation.
    if settings.samples_adaptively:
        patch = patch_usd / rollout_usd if rollout_usd and settings.usd_per_patch is not None else _PATCH_IN_ROLLOUTS
        finding = size / max(failure_rate, 0.05) * min(len(setup.train) / (rollouts / 2), 1)
        each = max(patch / _PATCH_SHARE / _PATCHES_USED, (2 * size + finding) / (1 - _RUN_OFF_SHARE))
    else:
        rollouts -= tasks
    price = each * rollout_usd + patch_usd
    count = min(rollouts / each, max_usd / price if max_usd and price else math.inf)
    return None if math.isinf(count) else max(round(count), 1)


class Allocation:
    def __init__(self, budget: Budget, state: State, settings: Settings, may_end_early: bool = False) -> None:
        self._may_end_early = may_end_early
        self.budget, self._state, self._settings = budget, state, settings
        self.patch_rollouts = cost_of_a_patch(settings, len(state.items["validation"]))

    @property
    def left(self) -> float:
        left = self.budget.left
        return _OPEN_ENDED_PASSES * sum(map(len, self._state.items.values())) if math.isinf(left) else left

    @property
    def total(self) -> float:
        return self.budget.spent + self.left

    @property
    def spare(self) -> int:
        """What is left beside the run-off's share, and the batches of other patches that are on their way."""
        has_run_off = self._settings.samples_adaptively and len(self._state.lineage.edits) > 0
        waiting = max(len(self._state.briefs) - 1, 0) * self.patch_rollouts
        return max(int(self.left - int(_RUN_OFF_SHARE * self.total) * has_run_off - waiting), 0)

    @property
    def patches_left(self) -> float:
        patch, rollout = self.budget.patch_price, self.budget.rollout_price
        cost = _PATCH_IN_ROLLOUTS if not patch.known or (patch.mean and not rollout.typical) else patch.mean
        cost /= rollout.typical if patch.known and rollout.typical else 1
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
    def seed_tasks(self) -> int:
        return max(int(_SEED_SHARE * self.total), 2)

    @property
    def survey(self) -> int:
        """Scenarios to see before the first patch."""
        if self._may_end_early or math.isinf(self.budget.left):
            return 0
        return int(
            min(self.total**_SURVEY_POWER, _SURVEY_SHARE * self.total, _SURVEY_BATCHES * self._settings.batch_size)
        )

    @property
    def slack(self) -> float:
        """The rollouts to spare, over those that the remaining patches need for their batches. 1 is just enough."""
        state, size, patches = self._state, self._settings.batch_size, self._patches_to_come
        draws = min(len(state.unseen), patches * size / self._failure_rate)
        return max(self.spare, 1) / (1 + patches * (size * _RERUNS + self.patch_rollouts) + draws)

    @property
    def spare_for_each_kept(self) -> float:
        """The rollouts that neither batches nor checks need, shared among the patches still expected to be kept."""
        state = self._state
        failures = self._failure_rate * len(state.items["train"])
        by_patches = self._patches_to_come * (len(state.kept) - len(state.fallbacks) + 1) / (state.patches + 4)
        kept = min(by_patches, failures / self._settings.batch_size)
        reach = state.gains.correlation.reach
        checks = _CHECKS_FOR_EACH * min(reach, 1)
        hope = min(max(_WIDE - reach, _LEAST_HOPE), 1)
        return hope * max(self.spare * (1 - 1 / self.slack) / (kept + 1) - checks, 0.0)

    def retry_chance(self, arms: int) -> float:
        """That the budget brings the same cure again, checked as well, if this patch is turned down."""
        spare = self.spare_for_each_kept
        return float(spare / (spare + _HALF_SURE) * (1 - _RETRY_FAILS ** (self._patches_to_come / max(arms, 1))))

    @property
    def _failure_rate(self) -> float:
        history = self._state.history
        scores = history.latest_scores()
        return max(float((scores < history.pass_mark).sum()) / max(len(scores), 1), 0.1)

    @property
    def _patches_to_come(self) -> float:
        """Cheap patches are not worth much more than twice the usual number."""
        return max(min(self.patches_left, 2 * self.left * _PATCH_SHARE / _PATCH_IN_ROLLOUTS), 0)

    @property
    def rollout_price(self) -> float:
        """In score: what a check must be worth to take a rollout from the patches. It falls when they need few."""
        return min(self.slack**-2, 2) * _ROLLOUT_WORTH * math.sqrt(self._state.gains.variance) / self.total

    @property
    def check_limit(self) -> int:
        return min(self.spare, int(_CHECK_SHARE * self.total))
