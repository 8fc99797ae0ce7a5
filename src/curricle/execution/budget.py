"""The two ceilings, and what has been spent against them."""

from __future__ import annotations

import math
import sys
from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from curricle.core.arguments import check_number
from curricle.core.errors import OverBudget
from curricle.store.journal import StoredJournal
from curricle.store.rollouts import Charge

# Room left for a price above the highest so far, once prices are seen to vary.
_SURPRISE = 1.5
_RARE = 0.05  # The share of calls, the dearest, that planning does not reckon with.
_CUSHION = 0.05  # The most of a dollar ceiling that is kept back for a rare dear rollout.
_TEST_SHARE = 0.5  # The most of a dollar ceiling that is kept back for the test.
_TEST_MARGIN = 1.25  # Where prices vary, the test's may be this much above the mean so far.


class Terms(Protocol):
    """The settings that paying depends on."""

    @property
    def score_range(self) -> tuple[float, float]: ...
    @property
    def usd_per_rollout(self) -> float | None: ...
    @property
    def usd_per_patch(self) -> float | None: ...
    @property
    def outage_retries(self) -> int: ...
    @property
    def outage_wait(self) -> float: ...
    @property
    def is_outage(self) -> Callable[[BaseException], bool | None] | None: ...


@dataclass(frozen=True)
class Limits:
    rollouts: int | None = None
    usd: float | None = None

    def __post_init__(self) -> None:
        if self.rollouts is not None:
            check_number("The rollout budget", self.rollouts, 1, whole=True)
            object.__setattr__(self, "rollouts", int(self.rollouts))
        if self.usd is not None:
            check_number("The dollar ceiling", self.usd, 0, above=True)
            object.__setattr__(self, "usd", float(self.usd))


class Price:
    """What one call costs, from a stated price and those paid so far."""

    def __init__(self, stated: float | None) -> None:
        self.stated = stated
        self._paid: list[float] = []  # In ascending order.
        self._total = 0.0

    def paid(self, usd: float) -> None:
        insort(self._paid, usd)
        self._total += usd

    @property
    def count(self) -> int:
        return len(self._paid)

    @property
    def known(self) -> bool:
        return self.count > 0 or self.stated is not None

    @property
    def mean(self) -> float:
        return self._average(self._total)

    @property
    def typical(self) -> float:
        """The winsorized mean, which a rare dear call does not move. Zero only if every call was free."""
        if self.count < 2:
            return self.mean
        # With three standard deviations to spare, since a few rare ones may come early.
        rare = self.count * _RARE
        cut = self.count - min(math.ceil(rare + 3 * math.sqrt(rare)), self.count // 2)
        return (
            self._average(self._total - sum(self._paid[cut:]) + (self.count - cut) * self._paid[cut - 1]) or self.mean
        )

    @property
    def at_most(self) -> float:
        ends = [*self._paid[:1], *self._paid[-1:], *([] if self.stated is None else [self.stated])] or [0.0]
        return max(ends) * (1 if max(ends) - min(ends) < 1e-9 else _SURPRISE)

    def _average(self, total: float) -> float:
        # Rounded, since rollouts that run at once are added up in another order after a resume.
        return round((total + (self.stated or 0.0)) / max(self.count + (self.stated is not None), 1), 12)


class Budget:
    """`spent` counts the rollouts that the search has used. A new one must also fit beside those not yet used.

    Tests count against the dollar ceiling, but not against the budget of rollouts.
    """

    def __init__(self, journal: StoredJournal, limits: Limits, settings: Terms) -> None:
        self.limits = limits
        self.spent = 0
        self.rollout_price = Price(settings.usd_per_rollout)
        self.patch_price = Price(settings.usd_per_patch)
        self.test_rollouts = 0
        """The size of the test to come, whose price is kept back."""
        self.recorded, self._tests_usd, self._is_testing = 0, 0.0, False
        self._journal = journal
        journal.on_patch_price = self.patch_price.paid
        journal.kept_back = self._kept_for_test

    @property
    def usd(self) -> float:
        return round(self._journal.usd, 12)

    @property
    def left(self) -> float:
        """Rollouts that the limits still allow, at the typical price. Infinite if nothing bounds them."""
        return self.left_after(0.0)

    @property
    def affordable(self) -> float:
        """New rollouts that the dollar ceiling allows, at the mean price."""
        return self._journal.room / self.rollout_price.mean if self.rollout_price.mean else math.inf

    @contextmanager
    def testing(self) -> Iterator[None]:
        """The dollars that were kept back may be spent, and rollouts are not counted."""
        self._is_testing = True
        try:
            yield
        finally:
            self._is_testing = False

    def _kept_for_test(self) -> float:
        if self.limits.usd is None or self._is_testing:
            return 0.0
        price = min(self.rollout_price.at_most, _TEST_MARGIN * self.rollout_price.mean)
        return min(self.test_rollouts * price, _TEST_SHARE * (self.limits.usd - min(self._tests_usd, self.limits.usd)))

    def room(self, reserved: float) -> int:
        """What is left beside `reserved`, as a count that can cut a list."""
        return int(min(max(self.left - reserved, 0), sys.maxsize))

    def left_after(self, usd: float) -> float:
        by_count = math.inf if self.limits.rollouts is None else self.limits.rollouts - self.spent
        if self.limits.usd is None:
            return max(by_count, 0)
        price = self.rollout_price.typical
        usd += self.usd + self._tests_usd + self._kept_for_test()
        room = self.limits.usd - usd - (self._reserve(1, self.limits.usd) - price) + 1e-9
        return max(min(by_count, room // price if price else math.copysign(math.inf, room)), 0)

    def describe_end(self) -> str:
        by_count = math.inf if self.limits.rollouts is None else self.limits.rollouts - self.spent
        if self.limits.usd is not None and self.left_after(self.patch_price.at_most) < by_count:
            return f"The ceiling of ${self.limits.usd:g} leaves no room for another candidate."
        return f"The budget of {self.limits.rollouts} rollouts leaves no room for another candidate."

    def require(self, rollouts: int) -> None:
        if rollouts > self.left and not self._is_testing:
            raise OverBudget(self.describe_end())

    def fits(self, rollouts: int) -> bool:
        """Whether this many new rollouts may be in flight."""
        if rollouts > self._most_new:
            return False
        if self.limits.usd is None:
            return True
        if not self.rollout_price.known:
            return rollouts == 1 and self._journal.room > 0
        return self._journal.can_pay(self._reserve(rollouts, self.limits.usd))

    def room_for_new(self, rollouts: int, *, stoppable: bool = False) -> int:
        """How many of these rollouts a runner may be handed now. Raises if none may.

        Unless it is `stoppable`, and so asks before each, they must all fit at the dearest price.
        """
        if not self.fits(1):
            raise OverBudget(self.describe_end())
        rollouts = int(min(rollouts, self._most_new))
        price = self.rollout_price
        if self.limits.usd is None or stoppable:
            return rollouts
        if price.stated is None:  # A few prices say little about the dearest.
            rollouts = min(rollouts, price.count)
        return max(int(min(rollouts, self._journal.room / price.at_most if price.at_most else math.inf)), 1)

    @property
    def _most_new(self) -> float:
        return math.inf if self._is_testing else min(self.left, (self.limits.rollouts or math.inf) - self.recorded)

    def _reserve(self, rollouts: int, ceiling: float) -> float:
        """Dollars needed to start these. Reserving a rare high price for each would leave too much unspent."""
        price = self.rollout_price
        return min(rollouts * price.at_most, max(2 * rollouts * price.typical, _CUSHION * ceiling))

    def add_calls(self, calls: int) -> None:
        self.spent += calls
        self.recorded += calls

    def hold(self, charge: Charge) -> None:
        """A rollout is in the store."""
        if charge.split == "test":
            self._tests_usd += charge.usd
        else:
            self.recorded += 1

    def count(self, charge: Charge, *, priced: bool) -> None:
        """A rollout has been used, new or read back. An outage says nothing about prices."""
        if charge.split != "test":
            self.spent += 1
            self._journal.charge(charge.usd, new=False)
        if priced:
            self.rollout_price.paid(charge.usd)
