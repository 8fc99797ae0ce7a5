"""The four questions that a reader comes with, answered in words that claim no more than the record does."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from curricle.core.records import SEED
from curricle.core.wording import counted, dollars, percent, points
from curricle.report.account import Account, Test
from curricle.report.changes import Changes
from curricle.report.overview import Overview
from curricle.report.text import budget, rough_percent, with_interval

QUESTIONS = ("Did the harness get better?", "How sure is that?", "What did it cost?", "What is still broken?")


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str
    tone: Literal["good", "unsure", "bad", "plain"] = "plain"


def answer(overview: Overview) -> dict[str, Answer]:
    if overview.account.is_ingest:
        first = [*_ingest_outcome(overview), _ingest_cost(overview)]
    else:
        first = [*_outcome(overview.account, overview.changes), _cost(overview)]
    return dict(zip(QUESTIONS, [*first, _broken(overview)], strict=True))


def _outcome(account: Account, changes: Changes | None) -> tuple[Answer, Answer]:
    if (gain := account.estimated_gain) is None:
        return Answer("Too early to say", "The seed has not been scored yet."), Answer("No evidence yet", "")
    if account.best == SEED:
        return _unchanged(account)
    if account.test and account.test.scored:
        return _tested(account, account.test, changes)
    seed, best = (account.validation.get(name) for name in (SEED, account.best))
    scores = "This is the search's estimate. The best has too few validation rollouts for a measured score."
    if seed and best:
        measured = f"the seed scores {with_interval(seed)} and the best {with_interval(best)}"
        scores = f"This is the search's estimate. Measured on validation, {measured}."
    doubt = f"The rollouts behind it also chose this candidate, so it may be optimistic. {_why_untested(account)}"
    headline = f"{'Perhaps' if gain.mean > 0 else 'No sign of it'}: {points(gain.mean)} points"
    sureness = "Not tested"
    if gain.low is not None and gain.high is not None:
        sureness = f"{points(gain.low)} to {points(gain.high)} points"
        doubt = f"Not tested: this is the 95% interval of the estimate. {doubt}"
    return Answer(headline, scores, "unsure"), Answer(sureness, doubt, "unsure")


def _unchanged(account: Account) -> tuple[Answer, Answer]:
    tried, score = counted(account.patches, "patch"), ""
    if (test := account.test) and test.scored:
        score = f"The seed scores {with_interval(test.seed)} on {_test_tasks(account, test)}."
    elif seed := account.validation.get(SEED):
        score = f"The seed scores {with_interval(seed)} on validation, which is used for choosing and so is optimistic."
    better = Answer("No" if account.ending else "Not yet", f"After {tried}, the best harness is still the seed.")
    return better, Answer("Nothing to compare", score)


def _tested(account: Account, test: Test, changes: Changes | None) -> tuple[Answer, Answer]:
    gain, low, high = test.gain.mean, test.gain.low or 0.0, test.gain.high or 0.0
    scores = f"From {percent(test.seed.mean)} to {percent(test.best.mean)} on {_test_tasks(account, test)}."
    if changes:
        scores += f" It fixed {len(changes.fixed):,} and broke {len(changes.broken):,}."
    interval = f"{points(low)} to {points(high)} points"
    is_clear = low > 0 or high < 0
    doubt = "The 95% interval of the gain, paired by task. "
    doubt += "It leaves out zero." if is_clear else "It includes zero, so the difference could be chance."
    if lost := test.tasks - test.scored:
        doubt += f" Outages took {counted(lost, 'task')}, which widens it."
    if earlier := len({one.candidate for one in account.tests} - {test.candidate, SEED}):
        doubt += f" The same tasks also tested {counted(earlier, 'other winner')} of this run."
    if not account.test_is_held_out:
        doubt += " The search also used test tasks, so this is optimistic."
    if high < 0:
        return Answer(f"No, worse: {points(gain)} points", scores, "bad"), Answer(interval, doubt, "bad")
    if low > 0 and account.test_is_held_out:
        return Answer(f"Yes: {points(gain)} points", scores, "good"), Answer(interval, doubt, "good")
    headline = f"{'Perhaps' if gain > 0 else 'No sign of it'}: {points(gain)} points"
    return Answer(headline, scores, "unsure"), Answer(interval, doubt, "unsure")


def _test_tasks(account: Account, test: Test) -> str:
    return counted(test.scored, "held-out test task" if account.test_is_held_out else "test task")


def _why_untested(account: Account) -> str:
    if not account.sizes.get("test"):
        return "The run has no test tasks; add some for a score that can be trusted."
    if account.test:
        return "Outages left no test task with both scores."
    if account.ending:
        return "This run holds no finished test of it."
    earlier = f" An earlier winner gained {points(account.tests[-1].gain.mean)} points." if account.tests else ""
    return f"The test comes when the search ends.{earlier}"


def _cost(overview: Overview) -> Answer:
    account, spending = overview.account, overview.spending
    headline = counted(spending.rollouts, "rollout") + (f", {dollars(spending.usd)}" if spending.usd else "")
    limits = budget(account.limits.get("rollouts"), account.limits.get("usd"))
    parts = [f"The budget is {limits}."] if limits else []
    parts.append(f"{counted(account.patches, 'patch')} tried, {account.accepted:,} accepted.")
    if spending.outages:
        parts.append(f"{counted(spending.outages, 'rollout')} ended in an outage.")
    if (test := spending.test).rollouts:
        price = f" and {dollars(test.usd)}" if test.usd else ""
        parts.append(f"The test took another {counted(test.rollouts, 'rollout')}{price}.")
    return Answer(headline, " ".join(parts))


def _broken(overview: Overview) -> Answer:
    patterns, still_open = overview.patterns, overview.open_patterns
    if not patterns:
        if overview.account.method == "gepa":
            return Answer("Not tracked", "Plain GEPA does not group its failures into patterns.")
        return Answer("No pattern found", "No failure has been grouped.")
    statuses = Counter(pattern.status for pattern in still_open)
    rest = Counter("muted" if one.muted else "resolved" for one in patterns if not one.is_open)
    detail = "; ".join(", ".join(f"{n:,} {name}" for name, n in some.items()) for some in (statuses, rest) if some)
    some_of = f"{len(still_open):,} of " if rest else ""
    count = some_of + counted(len(patterns), "pattern")
    if (rate := overview.failure_rate) is None:
        return Answer(count, f"{detail}.")
    if (test := overview.account.test) and test.scored:
        headline = f"{rough_percent(rate)} of test tasks" if rate else f"None of {counted(test.scored, 'test task')}"
    else:
        headline = f"About {rough_percent(rate)} of tasks"
    if not rate:
        return Answer(headline, f"Patterns: {detail}.")
    known = sum(pattern.share or 0.0 for pattern in still_open)
    explained = (
        f"Open patterns explain about {rough_percent(known)} of tasks" if still_open else "No open pattern explains it"
    )
    return Answer(headline, f"{explained} ({detail}).")


def _ingest_outcome(overview: Overview) -> tuple[Answer, Answer]:
    rated = [(version.scenarios, version.pass_rate) for version in overview.ingested if version.pass_rate]
    better = Answer("Not measured", "These runs were read from files. Nothing was optimized here.")
    if len(rated) > 1:
        advice = "Their pass rates are below. For a paired verdict on two of them, use curricle compare."
        return better, Answer(counted(len(rated), "harness version"), advice)
    if not rated:
        return better, Answer("No scores", "No run with a score has been read.")
    scenarios, rate = rated[0]
    basis = f"{with_interval(rate)}, a 95% interval that takes {counted(scenarios, 'scenario')} as a fair sample."
    return better, Answer(f"{percent(rate.mean)} pass", basis)


def _ingest_cost(overview: Overview) -> Answer:
    versions, usd = overview.ingested, overview.spending.usd
    counts = (
        counted(sum(version.passes for version in versions), "pass"),
        counted(sum(version.failures for version in versions), "failure"),
        counted(sum(version.outages for version in versions), "outage"),
    )
    return Answer(f"{dollars(usd)} in model calls" if usd else "No rollouts", f"Read: {', '.join(counts)}.")
