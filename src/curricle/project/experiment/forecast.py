"""What an experiment is expected to cost."""

from __future__ import annotations

from dataclasses import dataclass

from curricle.core.records import Setup
from curricle.curriculum import allocation
from curricle.project.config import errors_begin
from curricle.project.experiment import plain_gepa
from curricle.project.experiment.plan import Method, Plan


@dataclass(frozen=True)
class Line:
    """Totals over the runs. Searches are taken to use their whole budget; `usd` needs both prices."""

    name: str
    budget: int | None
    runs: int
    rollouts: int
    patches: int
    test_rollouts: int
    usd: float | None


def forecast(plan: Plan, setup: Setup) -> list[Line]:
    """A line for each method and budget, one for the seed harness's test, and the total. Refuses a budget too small."""
    test = len(setup.test) * plan.test_repeats
    lines = [_line(plan, setup, method, budget, test) for budget in plan.budgets for method in plan.methods]
    if test:
        price, seeds = plan.methods[0].settings.usd_per_rollout, len(plan.seeds) if plan.factory else 1
        lines.append(Line("seed harness", None, 0, 0, 0, seeds * test, price and price * seeds * test))
    runs, rollouts, patches, tests = (
        sum(getattr(line, name) for line in lines) for name in ("runs", "rollouts", "patches", "test_rollouts")
    )
    prices = [line.usd for line in lines if line.usd is not None]
    return [
        *lines,
        Line("total", None, runs, rollouts, patches, tests, sum(prices) if len(prices) == len(lines) else None),
    ]


def _line(plan: Plan, setup: Setup, method: Method, budget: int, test: int) -> Line:
    settings, runs = method.settings.resolved(), len(plan.seeds)
    rollouts = int(allocation.affordable(settings, budget, plan.max_usd))
    with errors_begin(f"Method {method.name!r}:"):
        if method.plain_gepa:
            plain_gepa.check_budget(setup, settings, rollouts)
            patches = plain_gepa.expected_patches(setup, settings, rollouts)
        else:
            allocation.check_budget(setup, settings, budget, plan.max_usd)
            patches = allocation.expected_patches(setup, settings, budget, plan.max_usd) or 0
    usd = None
    if settings.usd_per_rollout is not None and settings.usd_per_patch is not None:
        search = rollouts * settings.usd_per_rollout + patches * settings.usd_per_patch
        usd = runs * (min(search, plan.max_usd or search) + test * settings.usd_per_rollout)
    return Line(method.name, budget, runs, runs * rollouts, runs * patches, runs * test, usd)
