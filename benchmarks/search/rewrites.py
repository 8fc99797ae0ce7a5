"""Problems in which a patch behaves as a language model's rewrite of a prompt does.

In recorded GEPA runs, a child that won its batch mends about 5% of the tasks and breaks about as many, and after
the first generation it is worse than its parent as often as better. `workloads.py` has nothing like that.

`Recorded` is real: every candidate was written by a language model, and every score is a recorded one.
`Rewrite` is a simulation, set to match those runs.
"""

from __future__ import annotations

import csv
import json
import random
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Candidate, Task, Workload


@cache
def read_run(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Each candidate's trials by task, and its parent."""
    trials, parents = defaultdict(list), {}
    with path.open(encoding="utf-8", newline="") as file:
        for name, parent, *scores in list(csv.reader(file))[1:]:
            trials[name.split("#")[0]].append([float(score or "nan") for score in scores])
            parents[name.split("#")[0]] = parent.split("#")[0]
    return {name: np.nan_to_num(np.array(rows)) for name, rows in trials.items()}, parents


def recorded_runs(folder: Path) -> list[Path]:
    return sorted([*folder.glob("gepa_*.csv"), *folder.glob("aflow_*.csv")])


class Recorded(Workload):
    """A recorded search, its tasks dealt at random into training, validation and test.

    A patch is a recorded child of the parent, or failing that another recorded candidate. It cannot answer
    the failures shown, so this measures only which patches are kept and which candidate wins.
    """

    def __init__(self, seed: int, folder: Path) -> None:
        super().__init__()
        self._rng = rng = random.Random(seed)
        runs = recorded_runs(folder)
        self._trials, self._parents = read_run(runs[seed % len(runs)])
        first = next(iter(self._trials))
        count = self._trials[first].shape[1]
        tasks = [{"id": i, "input": f"Question {i}"} for i in rng.sample(range(count), count)]
        self.train, self.val, self._test = tasks[0::3], tasks[1::3], tasks[2::3]
        self._offered = {first}
        self.seed_candidate = {"harness": json.dumps(first)}

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        score = float(self._rng.choice(self._trials[harness])[task["id"]])
        return score, "Correct." if score >= 1 else "The answer does not match the reference."

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        fresh = [name for name in self._trials if name not in self._offered]
        children = [name for name in fresh if self._parents[name] == harness]
        offer = (children or fresh or [self._rng.choice([name for name in self._trials if name != harness])])[0]
        self._offered.add(offer)
        return offer

    def test_score(self, candidate: Candidate) -> float:
        return float(self._trials[json.loads(candidate["harness"])][:, [task["id"] for task in self._test]].mean())


WORDS = [
    "amber",
    "basil",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heron",
    "indigo",
    "jasper",
    "kelp",
    "larch",
    "maple",
    "nectar",
    "onyx",
    "pearl",
]
HINTS = [
    "the answer is in the wrong unit",
    "it names the wrong one of two similar entities",
    "a second step of reasoning is missing",
    "it ignores a negation in the question",
    "the answer is more general than was asked",
    "it trusts the first passage over a later correction",
    "the date is in the wrong form",
    "it answers part of the question only",
]


class Rewrite(Workload):
    """Simulated: every patch rewrites the whole prompt.

    It may learn a general rule from the failures shown, the likelier the more of them share its cause. It may quote
    them, which helps those alone. It may drop an earlier rule, it shifts every task a little, and now and then it is
    simply worse. Feedback names the cause for a share `hints` of the tasks. With `noise` 0, a repeat scores the same.
    """

    TASKS = 2300

    def __init__(
        self,
        seed: int,
        hints: float = 0,
        noise: float = 0,
        churn: float = 0.95,
        drift: float = 0.01,
        learns: float = 0.7,
    ) -> None:
        super().__init__()
        self._rng = rng = random.Random(seed)
        draw = np.random.default_rng(seed)
        self._noise, self._churn, self._drift = noise, churn, drift
        prevalence = 0.35 / (1 + draw.permutation(len(HINTS)))
        self._carried = draw.random((self.TASKS, len(HINTS))) < prevalence
        self._learnable = draw.uniform(0.4, 1.0, len(HINTS)) * (draw.random(len(HINTS)) < learns)
        self._ease = draw.normal(1.7, 1.8, self.TASKS)
        self._hinted = draw.random(self.TASKS) < hints
        self._prompts = [{"level": 0.0, "rules": set(), "quoted": set(), "quirks": draw.normal(size=self.TASKS)}]
        self._draw = draw
        tasks = [{"id": i, "input": f"Question {i} on {' '.join(rng.sample(WORDS, 3))}"} for i in range(300)]
        self.train, self.val = tasks[:150], tasks[150:]
        self.seed_candidate = {"harness": json.dumps(0)}

    def _margins(self, harness: int) -> np.ndarray:
        prompt = self._prompts[harness]
        if "margins" not in prompt:
            open_causes = [cause not in prompt["rules"] for cause in range(len(HINTS))]
            margins = (
                self._ease
                + prompt["level"]
                + self._churn * prompt["quirks"]
                - 1.5 * (self._carried & open_causes).sum(1)
            )
            margins[list(prompt["quoted"])] += 2.5
            prompt["margins"] = margins
        return prompt["margins"]

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        number = task["id"]
        if self._margins(harness)[number] + self._rng.gauss(0, self._noise) > 0:
            return 1.0, "Correct."
        expected, got = (" ".join(random.Random(key).sample(WORDS, 2)) for key in (number, f"{number} {harness}"))
        causes = [c for c in np.flatnonzero(self._carried[number]) if c not in self._prompts[harness]["rules"]]
        hint = f" Grader: {HINTS[causes[0]]}." if causes and self._hinted[number] else ""
        return 0.0, f"The response '{got}' is incorrect. The correct answer is '{expected}'.{hint}"

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        rng, parent = self._rng, self._prompts[harness]
        shown = [failure["id"] for failure in failures]
        support = Counter(int(cause) for number in shown for cause in np.flatnonzero(self._carried[number]))
        rules = {rule for rule in sorted(parent["rules"]) if rng.random() < 0.95}
        rules |= {cause for cause, n in sorted(support.items()) if rng.random() < self._learnable[cause] * (1 - 0.6**n)}
        quoted = {n for n in sorted(parent["quoted"]) if rng.random() < 0.6} | {n for n in shown if rng.random() < 0.35}
        level = parent["level"] + rng.gauss(-self._drift, 0.06) - 0.6 * (rng.random() < 0.04)
        quirks = 0.7 * parent["quirks"] + 0.51**0.5 * self._draw.normal(size=self.TASKS)
        self._prompts.append({"level": level, "rules": rules, "quoted": quoted, "quirks": quirks})
        return len(self._prompts) - 1

    def test_score(self, candidate: Candidate) -> float:
        """The pass rate on 2,000 tasks that the search never sees."""
        margins = self._margins(json.loads(candidate["harness"]))[300:]
        return float(np.mean(margins + self._noise * np.random.default_rng(0).normal(size=len(margins)) > 0))


class DeadEnds(Rewrite):
    """Simulated: some prompts are as long as the writer can make them, so that their children are near copies."""

    def __init__(self, seed: int, share: float = 0.3) -> None:
        super().__init__(seed)
        self._share = share

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        parent = self._prompts[harness]
        if not parent.get("is_full"):
            child = super().patch(harness, failures)
            self._prompts[child]["is_full"] = self._rng.random() < self._share
            return child
        quirks = 0.99 * parent["quirks"] + (1 - 0.99**2) ** 0.5 * self._draw.normal(size=self.TASKS)
        self._prompts.append({name: value for name, value in parent.items() if name != "margins"} | {"quirks": quirks})
        return len(self._prompts) - 1
