"""How good a harness does a budget buy? Real GEPA, with and without curricle.

    python benchmarks/search/gains.py WORKLOAD [--data DIR] [--first-seed N] [--seeds N] [--reads N]

`intents` needs DIR/tasks/banking77/{train,test}.csv, with columns text and category. `recorded` needs score tables in
DIR/matrices/{gepa,aflow}_*.csv, with the header candidate,parent,TASK,... The others need no data.

The gain is the returned candidate's test score minus the seed candidate's, in points.
Rollouts and patches are counted by the adapter, not reported by the code under test.
Cost prices a rollout at $1.07 and a patch at $7.87, as in ActiveSaddler's GAIA2 run.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gepa
import numpy as np
from labels import Labels
from rewrites import DeadEnds, Recorded, Rewrite
from workload import Silent
from workloads import Agent, Intents, Rules, Workload

ROLLOUT_USD, PATCH_USD = 1.07, 7.87
# Each with its usual seeds and budgets.
WORKLOADS: dict[str, tuple[Callable[[int], Workload], int, list[int]]] = {
    "agent": (Agent, 60, [280, 1400]),
    "intents": (Intents, 30, [280, 1400]),
    "rules": (Rules, 30, [600]),
    "rewrite": (Rewrite, 30, [600, 3000]),
    "hinted": (partial(Rewrite, hints=0.7, noise=0.5), 30, [600]),
    "hopeless": (partial(Rewrite, learns=0, drift=0.1), 30, [600]),
    "dead-ends": (DeadEnds, 30, [600]),
    "labels": (Labels, 60, [300]),
    "recorded": (Recorded, 70, [300]),
}
FOLDERS = {"intents": "tasks/banking77", "recorded": "matrices"}


def with_curricle(**arguments: Any) -> Any:
    import curricle.gepa

    return curricle.gepa.optimize(**arguments)


def with_small_valset(**arguments: Any) -> Any:
    """What users do today to save money: keep a fifth of the validation set."""
    valset = arguments.pop("valset")
    return gepa.optimize(valset=valset[: len(valset) // 5], **arguments)


METHODS: dict[str, Callable[..., Any]] = {
    "gepa": gepa.optimize,
    "gepa-small-val": with_small_valset,
    "curricle": with_curricle,
}


def measure(
    make: Callable[[int], Workload], method: str, budget: int, seeds: range, reads: int = 20, **more: Any
) -> dict[str, Any]:
    logging.getLogger("gepa").setLevel(logging.ERROR)
    rows = []
    for seed in seeds:
        work = make(seed)
        work.reads = reads
        result = METHODS[method](
            seed_candidate=work.seed_candidate,
            trainset=work.train,
            valset=work.val,
            adapter=work,
            max_metric_calls=budget,
            seed=seed,
            logger=Silent(),
            **more,
        )
        gain = 100 * (work.test_score(result.best_candidate) - work.test_score(work.seed_candidate))
        rows.append((gain, work.rollouts, work.patches))
    gains, rollouts, patches = np.array(rows).T
    return {
        "gains": gains,
        "gain": gains.mean(),
        "se": gains.std(ddof=1) / len(gains) ** 0.5,
        "worse_than_seed": (gains < -0.5).mean(),
        "max_rollouts": rollouts.max(),
        "patches": patches.mean(),
        "usd": ROLLOUT_USD * rollouts.mean() + PATCH_USD * patches.mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=list(WORKLOADS))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--budgets", type=int, nargs="+")
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=["gepa", "curricle"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--reads", type=int, default=20, help="how many failures the simulated writer can take in")
    args = parser.parse_args()
    make, seeds, budgets = WORKLOADS[args.workload]
    if args.workload in FOLDERS:
        if args.data is None:
            parser.error(f"{args.workload} needs --data")
        make = partial(make, folder=args.data / FOLDERS[args.workload])
    print("budget  method                  gain  worse than seed  max rollouts  patches    cost")
    for budget in args.budgets or budgets:
        for method in args.methods:
            r = measure(
                make, method, budget, range(args.first_seed, args.first_seed + (args.seeds or seeds)), args.reads
            )
            print(
                f"{budget:6}  {method:17} {r['gain']:5.1f} ±{r['se']:3.1f}  {r['worse_than_seed']:15.0%}"
                f"  {r['max_rollouts']:12.0f}  {r['patches']:7.0f}  ${r['usd']:5.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
