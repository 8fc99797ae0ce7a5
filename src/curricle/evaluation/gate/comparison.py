"""The gate: is the new candidate shown to be better than the old one, shown to be worse, or neither?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from statistics import fmean
from typing import Any, Literal

import numpy as np

from curricle.core.arguments import check_number, listed
from curricle.core.errors import InputError, Outage
from curricle.core.wording import counted
from curricle.evaluation.gate import betting, intervals
from curricle.evaluation.gate.betting import may_show_gain, shows_gain
from curricle.evaluation.gate.pairs import Pairs, TaskScores, checked_score, recorded_pairs

Verdict = Literal["accept", "reject", "undecided"]
Evaluate = Callable[[Any, list[Any]], Iterable[float | None]]

# A look reads every task so far. Spacing looks 1% apart keeps the work linear in a large pool.
_LOOK_SPACING = 1.01


@dataclass(frozen=True)
class Comparison:
    """The gate's answer. Differences are new minus old."""

    verdict: Verdict
    difference: float | None
    """Like `old_mean` and `new_mean`, over the tasks that both sides scored. None if there are none."""
    low: float
    high: float
    """Bounds on the true difference, with missing scores at their worst. Each errs with chance at most `alpha`."""
    old_mean: float | None
    new_mean: float | None
    worst_case: float
    best_case: float
    """The range of the mean difference on these tasks, whatever the missing scores were."""
    coverage: float
    """The share of `tasks` with no score missing."""
    tasks: int
    rollouts: int
    alpha: float
    reason: str
    broken: list[Any] = field(default_factory=list, hash=False)
    fixed: list[Any] = field(default_factory=list, hash=False)
    """The tasks that got worse, and those that got better: by any amount, or else across the pass mark."""
    unchecked: list[Any] = field(default_factory=list, hash=False)
    """The tasks that their missing scores could show to be broken."""


@dataclass(frozen=True)
class Rule:
    """What a verdict takes. The fields are arguments of `compare`."""

    alpha: float
    final: bool = False
    max_broken: int | None = None
    pass_mark: float | None = None
    lower_is_better: bool = False

    def lower_bound(self, differences: Iterable[float]) -> float:
        bound = intervals.lower_bound if self.final else betting.lower_bound
        return bound(np.array(differences), self.alpha)

    def upper_bound(self, differences: Iterable[float]) -> float:
        return 0 - self.lower_bound(-np.array(differences))

    def forbids(self, broken: int) -> bool:
        return self.max_broken is not None and broken > self.max_broken


def compare(
    old: Any,
    new: Any,
    *,
    tasks: Iterable[Any] | None = None,
    evaluate: Evaluate | None = None,
    alpha: float = 0.05,
    repeats: int = 1,
    round_size: int = 5,
    early_stop: bool = True,
    seed: int = 0,
    final: bool = False,
    max_broken: int | None = None,
    pass_mark: float | None = None,
    lower_is_better: bool = False,
) -> Comparison:
    """Accept `new` if it is shown to be better than `old`, and reject it if it is shown to be worse.

    A candidate that is no better is accepted with probability at most `alpha`, however often the gate looks.
    `final=True` promises that this is the only look, and so finds smaller gains.

    `new` is also rejected if more than `max_broken` tasks broke: scored lower, or fell below `pass_mark` if given.
    `lower_is_better` is for scores such as an error rate. Differences are still new minus old.

    Alone, `old` and `new` are recorded results: mappings from task to a score in [0, 1], None, or a list of repeats.

    With `tasks` and `evaluate`, they are the candidates. `evaluate(candidate, tasks)` returns a score per task,
    None for an outage. Both run `repeats` times on `round_size` random tasks at a time, until there is a verdict
    or little hope of one. `early_stop=False`, `final` and `max_broken` each run every task.
    """
    check_options(alpha, repeats=repeats, round_size=round_size, seed=seed)
    if max_broken is not None:
        check_number("max_broken", max_broken, 0, whole=True)
    if pass_mark is not None:
        check_number("pass_mark", pass_mark, 0, 1, above=not lower_is_better)
    rule = Rule(alpha, final, max_broken, pass_mark, lower_is_better)
    if tasks is None and evaluate is None:
        return _conclude(recorded_pairs(_as_mapping(old), _as_mapping(new), lower_is_better), rule)
    if tasks is None or not callable(evaluate):
        raise InputError("To run two candidates, give both `tasks` and a function `evaluate(candidate, tasks)`.")
    pool = checked_tasks(tasks)
    pairs, next_look = Pairs(lower_is_better), 0.0
    for batch in _rounds(pool, round_size, seed):
        before, after = (_run(evaluate, candidate, batch, repeats) for candidate in (old, new))
        for entry in zip(batch, before, after, strict=True):
            pairs.add(*entry)
        if early_stop and not final and max_broken is None and len(pairs.worst) >= next_look:
            if _is_over(pairs, len(pool) - len(pairs.worst), alpha):
                break
            next_look = _LOOK_SPACING * len(pairs.worst)
    return _conclude(pairs, rule, unrun=len(pool) - len(pairs.worst))


def _conclude(pairs: Pairs, rule: Rule, unrun: int = 0) -> Comparison:
    low, high = rule.lower_bound(pairs.worst), rule.upper_bound(pairs.best)
    broken, fixed, unchecked = pairs.changes(rule.pass_mark)
    verdict: Verdict
    if rule.forbids(len(broken)):
        verdict, reason = "reject", f"{counted(len(broken), 'task')} broke, and the limit is {rule.max_broken}."
    elif high < 0:
        verdict, reason = "reject", "The new candidate is shown to be worse."
    elif rule.forbids(len(broken) + len(unchecked)):
        verdict = "undecided"
        reason = f"Scores are missing on {counted(len(unchecked), 'task')} that may have broken. Run those again."
    elif low > 0:
        verdict, reason = "accept", "The new candidate is shown to be better."
    else:
        verdict, reason = "undecided", _why_undecided(pairs, rule, unrun)
    worst_case, best_case, observed = fmean(pairs.worst), fmean(pairs.best), pairs.observed
    if rule.lower_is_better:
        low, high, worst_case, best_case = 0 - high, 0 - low, 0 - worst_case, 0 - best_case
        observed = [(1 - before, 1 - after) for before, after in observed]
    old_mean = new_mean = difference = None
    if observed:
        old_mean, new_mean = map(fmean, zip(*observed, strict=True))
        difference = new_mean - old_mean
        low, high = min(low, difference), max(high, difference)
    return Comparison(
        verdict=verdict,
        difference=difference,
        low=low,
        high=high,
        old_mean=old_mean,
        new_mean=new_mean,
        worst_case=worst_case,
        best_case=best_case,
        coverage=pairs.complete / len(pairs.worst),
        tasks=len(pairs.worst),
        rollouts=pairs.rollouts,
        alpha=float(rule.alpha),
        reason=reason,
        broken=broken,
        fixed=fixed,
        unchecked=unchecked,
    )


def could_hide_a_loss(old: Mapping[Any, Any], new: Mapping[Any, Any], rule: Rule) -> bool:
    """Whether some values of the missing scores would get `new` rejected."""
    pairs = recorded_pairs(old, new, rule.lower_is_better)
    broken, _, unchecked = pairs.changes(rule.pass_mark)
    return rule.forbids(len(broken) + len(unchecked)) or rule.upper_bound(pairs.worst) < 0


def check_options(alpha: float, *, seed: int, **counts: int) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 0.5:
        raise InputError(f"alpha is {alpha!r}. It is the chance of a false verdict: above 0 and below 0.5, as in 0.05.")
    for name, value, least in [("seed", seed, 0), *((name, value, 1) for name, value in counts.items())]:
        check_number(name, value, least, whole=True)


def checked_tasks(tasks: Iterable[Any]) -> list[Any]:
    if not (pool := listed("tasks", tasks, of="tasks")):
        raise InputError("`tasks` must be a list with at least one task.")
    # Tasks may be any objects, but only ids can be told to be the same task.
    for task, count in Counter(task for task in pool if isinstance(task, str | Integral)).most_common(1):
        if count > 1:
            raise InputError(f"Task {task!r:.60} is listed {count} times. List it once, and use `repeats` to rerun it.")
    return pool


def _as_mapping(scores: Any) -> Mapping[Any, Any]:
    if not isinstance(scores, Mapping):
        raise InputError(
            f"Recorded scores are a dict from task to score, not a {type(scores).__name__}. "
            "To run two candidates instead, give `tasks` and `evaluate`."
        )
    return scores


def _rounds(pool: Sequence[Any], size: int, seed: int) -> Iterator[list[Any]]:
    order = np.random.default_rng(seed).permutation(len(pool))
    for start in range(0, len(pool), size):
        yield [pool[index] for index in order[start : start + size]]


def _run(evaluate: Evaluate, candidate: Any, batch: list[Any], repeats: int) -> list[TaskScores]:
    by_task: list[TaskScores] = [[] for _ in batch]
    for _ in range(repeats):
        try:
            answer = evaluate(candidate, list(batch))
            scores = list(answer) if isinstance(answer, Iterable) and not isinstance(answer, Mapping) else None
        except Outage:
            scores = [None] * len(batch)
        if scores is None or len(scores) != len(batch):
            got = f"a {type(answer).__name__}" if scores is None else f"{len(scores)} scores"
            raise InputError(f"evaluate returned {got} for {len(batch)} tasks. Return a list with one score per task.")
        for task_scores, score in zip(by_task, scores, strict=True):
            task_scores.append(checked_score(score, "A score from evaluate"))
    return by_task


def _is_over(pairs: Pairs, remaining: int, alpha: float) -> bool:
    directions = np.array(pairs.worst), -np.array(pairs.best)
    if not remaining or any(shows_gain(differences, alpha) for differences in directions):
        return True
    return not any(may_show_gain(differences, remaining, alpha) for differences in directions)


def _why_undecided(pairs: Pairs, rule: Rule, unrun: int) -> str:
    tasks, incomplete = len(pairs.worst), len(pairs.worst) - pairs.complete
    if rule.lower_bound(np.ones(tasks + unrun)) <= 0:
        return "There are too few tasks for any verdict. Add tasks."
    if incomplete and (rule.lower_bound(pairs.best) > 0 or rule.upper_bound(pairs.worst) < 0 or not pairs.observed):
        return f"Scores are missing on {incomplete} of {tasks} tasks, and the verdict hangs on them. Run those again."
    if unrun:
        lost = f", with scores missing on {incomplete} of the {tasks} that were run" if incomplete else ""
        return f"The {unrun} tasks left were unlikely to show a difference{lost}."
    return "Neither is shown to be better. More tasks would narrow the interval."
