"""Score against rollouts: the leader's validation score during the search, and the winner's test score."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from curricle.project.experiment.summary import Outcome, Row, grouped

_MARKERS = "os^D"
_LINES = ("-", "--", ":", "-.")


def draw(outcomes: Sequence[Outcome], rows: Sequence[Row], path: Path) -> None:
    groups = grouped(outcomes)
    methods = list(dict.fromkeys(row.method for row in rows))
    figure = Figure(figsize=(4.5 * (len(groups) + 1) + 2, max(4.5, 0.25 * len(methods))), layout="constrained")
    *searches, test = figure.subplots(1, len(groups) + 1, sharey=True)
    handles = []
    for number, method in enumerate(methods):
        colour, cycle = colormaps["tab10"](number % 10), number // 10 % len(_LINES)
        for axes, (budget, runs) in zip(searches, groups.items(), strict=True):
            grid = np.linspace(0, budget, 200)
            axes.plot(grid, 100 * _mean_curve(runs[method], grid), color=colour, linestyle=_LINES[cycle])
            axes.set(title=f"Validation, optimistic ({budget:,} rollouts)", xlabel="Rollouts spent", xlim=(0, budget))
        own = sorted((row for row in rows if row.method == method), key=lambda row: row.budget)
        # So that the bars do not overlap.
        shift = (number - (len(methods) - 1) / 2) * max(groups) * 0.15 / len(methods)
        places = [row.budget + shift for row in own]
        style = {"color": colour, "marker": _MARKERS[cycle], "linestyle": _LINES[cycle]}
        handles += test.plot(places, [100 * row.test.mean for row in own], **style)
        for place, row in zip(places, own, strict=True):
            if row.test.low is not None and row.test.high is not None:
                test.vlines(place, 100 * row.test.low, 100 * row.test.high, color=colour)
    seed_score = np.mean([outcome.test.mean - outcome.gain.mean for outcome in outcomes])
    handles.append(test.axhline(100 * float(seed_score), color="grey", linewidth=1, linestyle="--"))
    test.set(title="Test, with 95% intervals", xlabel="Budget in rollouts", xticks=list(groups))
    searches[0].set_ylabel("Score in points")
    figure.legend(handles, [*methods, "seed harness"], loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=130)


def _mean_curve(runs: Sequence[Outcome], grid: np.ndarray) -> np.ndarray:
    """Each run holds its latest estimate. The line begins where every run has one."""
    curves = []
    for run in runs:
        spent, scores = np.array([(0, np.nan), *run.account.curve]).T
        curves.append(scores[np.searchsorted(spent, grid, side="right") - 1])
    return np.asarray(np.mean(curves, axis=0))
