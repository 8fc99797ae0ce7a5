"""The report: one HTML file with no script, which asks for nothing from outside itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from curricle.core.wording import counted, dollars, percent, points
from curricle.patterns.views import PatternViews
from curricle.report import charts, tasks, text
from curricle.report.account import Account
from curricle.report.answers import answer
from curricle.report.evidence import read_evidence, read_odds
from curricle.report.lineage import read_lineage
from curricle.report.overview import read_overview
from curricle.report.ranking import Ranked
from curricle.report.timeline import timeline
from curricle.store.database import Database

_PATTERNS_LISTED = 300
_ARMS_IN_VIEW = 12
_ARMS_DRAWN = 300


def render(database: Database, title: str) -> str:
    with database.transaction(writes=False):
        views = PatternViews(database)
        overview = read_overview(database, views)
        account = overview.account
        evidence = read_evidence(database, views, overview.patterns[:_PATTERNS_LISTED])
        odds = read_odds(database, overview.patterns)
        validation = tasks.read_tasks(database, account)
    lineage = read_lineage(database, account)
    # Under each id that a pattern has had: its rank, and the pattern.
    known = {
        alias: (rank, pattern)
        for rank, pattern in enumerate(overview.patterns, 1)
        for alias in (pattern.id, *pattern.merged)
    }
    loader = PackageLoader("curricle.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for function in (counted, dollars, percent, points, text.one_line, text.rough_percent, text.with_interval):
        environment.filters[function.__name__] = function
    environment.filters["number"] = "{:,}".format
    environment.globals.update(
        TASK_GROUPS=tasks.GROUPS,
        RECENT=tasks.RECENT,
        title=text.one_line(title, 200),
        made=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        overview=overview,
        account=account,
        answers=answer(overview),
        changes=overview.changes,
        evidence=evidence,
        known=known,
        lineage=lineage,
        timeline=timeline(account),
        validation=validation,
        task_groups=Counter(task.group for task in validation),
        odds=odds,
        odds_panels=_odds_panels(account, odds, known),
        score_chart=charts.score_chart(account, overview.spending.rollouts),
        lineage_chart=lineage.candidates and charts.lineage_chart(lineage.candidates),
    )
    return environment.get_template("page.html").render()


def _odds_panels(
    account: Account, odds: Mapping[str, Mapping[int, float]], known: Mapping[str, tuple[int, Ranked]]
) -> list[tuple[list[str], Markup]]:
    """The likeliest arms with their chart, and then the rest with theirs."""
    pulls: dict[str, dict[int, bool]] = defaultdict(dict)
    for event in account.of_kind("step", "verdict"):
        if event.data.get("arm") in known:
            pulls[known[event.data["arm"]][1].id][event.step] = event.data.get("accepted", False)
    steps = sorted({step for by_step in odds.values() for step in by_step})
    arms = sorted(odds, key=lambda arm: -sum(odds[arm].values()))
    return [
        (some, charts.odds_chart(name, [odds[arm] for arm in some], [pulls[arm] for arm in some], steps))
        for name, some in (("likeliest", arms[:_ARMS_IN_VIEW]), ("others", arms[_ARMS_IN_VIEW:_ARMS_DRAWN]))
        if some
    ]
