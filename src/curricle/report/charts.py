"""The page's charts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from curricle.core.records import SEED
from curricle.report.account import Account, Estimate, Test
from curricle.report.lineage import Candidate
from curricle.report.svg import COLOURS, drawing, inline

_WIDTH = 1080
_ROW = 30
_MOST_COLUMNS = 200
_ACCENT, _GOOD, _MUTED, _FAINT = (COLOURS[name] for name in ("accent", "good", "muted", "faint"))


def score_chart(account: Account, spent: int) -> Markup | None:
    if not (curve := account.curve):
        return None
    curve.append((max(spent, curve[-1][0]), curve[-1][1]))
    rollouts = [at for at, _ in curve]
    mean, low, high = np.array([_ends(estimate) for _, estimate in curve]).T
    test = account.test if account.test and account.test.scored else None
    with drawing("score", _WIDTH, 270) as figure:
        axes = figure.add_axes((0.05, 0.17, 0.74 if test else 0.93, 0.73))
        axes.fill_between(rollouts, low, high, step="post", color=_ACCENT, alpha=0.16, linewidth=0)
        axes.step(rollouts, mean, where="post", color=_ACCENT, linewidth=2)
        axes.plot([rollouts[-1]] * 2, [low[-1], high[-1]], color=_ACCENT, linewidth=1.5)
        axes.plot(rollouts[-1], mean[-1], "o", color=_ACCENT, markersize=7)
        if seed := account.estimates.get(SEED):
            axes.axhline(seed.mean, color=_MUTED, linewidth=1, linestyle=(0, (4, 4)))
        for event in account.of_kind("budget"):
            axes.axvline(event.rollouts, color=_FAINT, linewidth=1, linestyle=":")
        axes.set(title="The search's estimate (optimistic)", xlabel="Rollouts spent", xlim=(0, 1.01 * rollouts[-1] + 1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        _count_along(axes)
        axes.grid(axis="y")
        if test:
            _draw_test(figure.add_axes((0.82, 0.17, 0.18, 0.73), sharey=axes), test, account.test_is_held_out)
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom - 0.02, -0.02), min(top + 0.02, 1.02))
        return inline(figure, "The best candidate's estimated score and its interval against rollouts spent")


def _draw_test(axes: Axes, test: Test, is_held_out: bool) -> None:
    is_gain = is_held_out and (test.gain.low or 0) > 0
    for place, (score, colour) in enumerate([(test.seed, _MUTED), (test.best, _GOOD if is_gain else _ACCENT)]):
        mean, low, high = _ends(score)
        axes.plot([place, place], [low, high], color=colour, linewidth=2)
        axes.plot(place, mean, "o", color=colour, markersize=8)
        axes.text(place + 0.13, mean, f"{mean:.1%}", va="center", color=colour, weight="bold")
    axes.set(title="Test (held out)" if is_held_out else "Test (not held out)", xlim=(-0.3, 1.8))
    axes.set_xticks([0, 1], ["seed", "best"])
    axes.tick_params(labelleft=False)
    axes.grid(axis="y")


def odds_chart(
    name: str, rows: Sequence[Mapping[int, float]], pulls: Sequence[Mapping[int, bool]], steps: Sequence[int]
) -> Markup:
    """A row for each arm, then one for the axis. `pulls` says at which steps it was pulled, and if a patch held."""
    # Only a pull has odds, so draws leave gaps. In a long run, neighbouring pulls are averaged.
    width = (steps[-1] - steps[0]) // _MOST_COLUMNS + 1
    starts, pulled = range(steps[0], steps[-1] + 1, width), set(steps)
    columns = [pulled.intersection(range(start, start + width)) for start in starts]
    edges = np.array([*starts, starts[-1] + width]) - 0.5
    with drawing(name, 700, _ROW * (len(rows) + 1)) as figure:
        axes = figure.add_axes((0.02, 1 / (len(rows) + 1), 0.95, len(rows) / (len(rows) + 1)))
        for number, odds in enumerate(rows):
            heights = np.round([sum(odds.get(step, 0) for step in some) / (len(some) or 1) for some in columns], 2)
            changes = np.flatnonzero(np.diff(heights, prepend=-1))
            floor = -number - 1
            tops = floor + 0.88 * np.minimum(heights[changes], 1)
            axes.stairs(tops, [*edges[changes], edges[-1]], baseline=floor, fill=True, color=_ACCENT, alpha=0.55)
        axes.hlines(-np.arange(1, len(rows) + 1), edges[0], edges[-1], color=COLOURS["rule"], linewidth=1)
        for held, colour, size in ((False, _MUTED, 3.5), (True, _GOOD, 6)):
            marks = [(step, -n - 0.88) for n, row in enumerate(pulls) for step in row if row[step] == held]
            axes.plot(*np.reshape(marks, (-1, 2)).T, "o", color=colour, markersize=size, markeredgewidth=0)
        axes.set(xlim=(edges[0], edges[-1]), ylim=(-len(rows), 0), yticks=[])
        _count_along(axes)
        return inline(figure, "Each arm's probability of being pulled, by step")


def lineage_chart(candidates: Sequence[Candidate]) -> Markup:
    places = {SEED: (0, 0)} | {one.id: (one.step, one.generation) for one in candidates}
    with drawing("lineage", _WIDTH, 250) as figure:
        axes = figure.add_axes((0.05, 0.19, 0.93, 0.77))
        for on_line, colour, width in ((False, _FAINT, 0.8), (True, _GOOD, 2)):
            # Siblings share a rail at their parent's height, so that a thousand of them stay legible.
            elbows = [
                [places[one.parent], (one.step, one.generation - 1), places[one.id]]
                for one in candidates
                if one.on_line == on_line
            ]
            if elbows:
                rails = np.concatenate([[*elbow, (np.nan, np.nan)] for elbow in elbows])
                axes.plot(*rails.T, color=colour, linewidth=width)
        scale = 1 if len(candidates) < 300 else 0.5
        groups = [
            ([one for one in candidates if one.outcome != "accepted" and not one.on_line], _FAINT, 5),
            ([one for one in candidates if one.outcome == "accepted" and not one.on_line], _ACCENT, 8),
            ([one for one in candidates if one.on_line], _GOOD, 8),
        ]
        for members, colour, size in groups:
            spots = np.reshape([places[one.id] for one in members], (-1, 2))
            axes.plot(*spots.T, "o", color=colour, markersize=size * scale, markeredgewidth=0)
        axes.plot(0, 0, "s", color=_MUTED, markersize=7)
        axes.set(xlabel="Step", ylabel="Patches from the seed")
        axes.margins(0.015, 0.06)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        _count_along(axes)
        return inline(figure, "The family tree of candidates")


def _count_along(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _ends(score: Estimate) -> tuple[float, float, float]:
    return score.mean, score.mean if score.low is None else score.low, score.mean if score.high is None else score.high
