"""What each run came to, and each method's runs summed up over seeds."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from curricle.report.account import Estimate, Totals


@dataclass(frozen=True)
class Outcome:
    method: str
    budget: int
    seed: int
    test: Estimate
    gain: Estimate
    test_runs: list[float]
    account: Totals
    fingerprint: str
    """Of the problem, the settings and the limits. While it holds, the run need not be opened again."""


@dataclass(frozen=True)
class Row:
    """Scores and rates are in [0, 1], and counts are means over the runs. None is a figure that does not apply."""

    method: str
    budget: int
    runs: int
    test: Estimate
    test_sd: float | None
    """Over every repeat of the test, in every run."""
    gain: Estimate
    versus_first: Estimate | None
    """The test score minus the first method's, seed by seed."""
    worse_than_seed: float
    rollouts: float
    most_rollouts: int
    patches: float
    usd: float
    failure_hit_rate: float | None
    conversion: float | None
    unresolved_at_pulls: float | None
    unresolved_at_draws: float | None


def over_seeds(values: Sequence[float], least: float = -1.0) -> Estimate:
    """Student's interval, cut to the range that the mean can have."""
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(mean)
    half = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(mean, max(mean - half, least), min(mean + half, 1.0))


def grouped(outcomes: Iterable[Outcome]) -> dict[int, dict[str, list[Outcome]]]:
    """By budget, then by method, in the order of the config."""
    groups: dict[int, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        groups[outcome.budget][outcome.method].append(outcome)
    return groups


def summarize(outcomes: Iterable[Outcome]) -> list[Row]:
    return [
        _row(runs, next(iter(methods.values()))) for methods in grouped(outcomes).values() for runs in methods.values()
    ]


def _row(runs: list[Outcome], first: list[Outcome]) -> Row:
    test, gain = over_seeds([run.test.mean for run in runs], 0.0), over_seeds([run.gain.mean for run in runs])
    if len(runs) == 1:  # Nothing is known of other seeds, but the test tasks give an interval of their own.
        test, gain = runs[0].test, runs[0].gain
    baseline = {run.seed: run.test.mean for run in first}
    differences = [run.test.mean - baseline[run.seed] for run in runs if run.seed in baseline]
    repeats = [score for run in runs for score in run.test_runs]
    accounts = [run.account for run in runs]
    at_pulls = _pooled((account.unresolved_at_pulls, account.pulls) for account in accounts)
    at_draws = _pooled((account.unresolved_at_draws, account.draws) for account in accounts)
    return Row(
        method=runs[0].method,
        budget=runs[0].budget,
        runs=len(runs),
        test=test,
        test_sd=statistics.stdev(repeats) if len(repeats) > 1 else None,
        gain=gain,
        versus_first=over_seeds(differences) if differences and runs is not first else None,
        worse_than_seed=statistics.fmean(run.gain.mean < -1e-9 for run in runs),
        rollouts=statistics.fmean(account.rollouts for account in accounts),
        most_rollouts=max(account.rollouts for account in accounts),
        patches=statistics.fmean(account.patches for account in accounts),
        usd=statistics.fmean(account.usd for account in accounts),
        failure_hit_rate=_pooled((account.failures, account.scenarios) for account in accounts),
        conversion=_pooled((account.converted, account.patched_failures) for account in accounts),
        unresolved_at_pulls=at_pulls,
        # A fixed order never chooses between the two.
        unresolved_at_draws=None if at_pulls is None else at_draws,
    )


def _pooled(fractions: Iterable[tuple[int, int]]) -> float | None:
    part, whole = map(sum, zip(*fractions, strict=True))
    return part / whole if whole else None
