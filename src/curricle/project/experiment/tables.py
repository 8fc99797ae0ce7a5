"""An experiment's figures as text, for the terminal and for Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from curricle.project.experiment.summary import Row
from curricle.report.account import Estimate


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    cells: list[list[str]]
    note: str

    def as_markdown(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in (self.columns, ["---"] * len(self.columns), *self.cells)]
        return "\n".join([*lines, "", self.note, ""])


def score_sheet(rows: Sequence[Row]) -> Sheet:
    columns = ["Method", "Budget", "Runs", "Test score", "SD", "Gain", f"Against {rows[0].method}"]
    cells = [
        [
            *(row.method, f"{row.budget:,}", str(row.runs), _points(row.test, ""), _number(row.test_sd, ".1f", 100)),
            *(_points(row.gain, "+"), _points(row.versus_first, "+"), f"{row.rollouts:,.0f}", f"{row.patches:.1f}"),
            f"${row.usd:,.2f}",
        ]
        for row in rows
    ]
    basis = (
        "over seeds, on these test tasks"
        if rows[0].runs > 1
        else "over the test tasks; with one seed, the search's own luck is unknown"
    )
    note = (
        f"Points, with 95% intervals {basis}. Gain is over the seed harness. SD is over all test runs. "
        "Rollouts, patches and cost are per run, without the test."
    )
    return Sheet([*columns, "Rollouts", "Patches", "Cost"], cells, note)


def diagnostic_sheet(rows: Sequence[Row]) -> Sheet:
    columns = ["Method", "Budget", "Failure hit rate", "Failure-to-success conversion"]
    cells = [
        [
            *(row.method, f"{row.budget:,}", _number(row.failure_hit_rate, ".0%"), _number(row.conversion, ".0%")),
            *(_number(row.unresolved_at_pulls, ".1f"), _number(row.unresolved_at_draws, ".1f")),
            f"{row.worse_than_seed:.0%}",
        ]
        for row in rows
    ]
    note = "Hit rate: training scenarios that failed when picked. Conversion: failures that passed after their patch."
    return Sheet([*columns, "Unresolved arms at pulls", "at draws", "Worse than seed"], cells, note)


def _number(value: float | None, style: str, scale: float = 1) -> str:
    return "-" if value is None else format(scale * value, style)


def _points(interval: Estimate | None, sign: str) -> str:
    if interval is None:
        return "-"
    mean, low, high = (_number(value, f"{sign}z.1f", 100) for value in (interval.mean, interval.low, interval.high))
    return mean if interval.low is None else f"{mean} [{low}, {high}]"
