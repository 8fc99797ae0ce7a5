"""Replay tables of recorded scores: which method finds the best candidate on a fraction of the rollouts?

    python benchmarks/validation.py FOLDER [--fraction 0.2] [--seeds 30] [--methods default even difference]
    python benchmarks/validation.py --simulated

FOLDER holds complete tables that `curricle replay` can read. The last 40 candidates of each arrive in recorded order,
the first two to a full run. A rollout returns one recorded trial at random, and the truth is the mean over trials.
`even` is the default method with early_stop=False. Figures are in points: regret is the best true score less the
winner's; RMSE, and the cover and width of 95% intervals, judge the estimate made when a candidate arrives.
"""

import argparse
from pathlib import Path

import numpy as np
from validation_tables import Recording, simulated

from curricle.evaluation.validation.validator import METHODS, Validator
from curricle.readers.scores import read_score_table

FULL_RUNS = 2
LAST = 40


def read(path: Path) -> Recording:
    table = read_score_table(path)
    names = list(table.scores)[-LAST:]
    trials = [np.array([table.scores[name][task] for task in table.tasks], dtype=float).T for name in names]
    if any(np.isnan(scores).any() for scores in trials):
        raise SystemExit(f"{path} has blank cells, so its true scores are unknown. Use `curricle replay` on it.")
    parents = [table.parents[name] for name in names]
    return Recording(trials, [names.index(p) if p in names[:c] else None for c, p in enumerate(parents)])


def play(recording: Recording, method: str, fraction: float, seed: int) -> tuple[float, float, float, float]:
    """Regret, mean squared error, cover and width in one replay."""
    rng, trials = np.random.default_rng(seed), recording.trials
    truth = np.array([scores.mean() for scores in trials])

    def evaluate(candidate: str, tasks: list[str]) -> list[float]:
        scores = trials[int(candidate)]
        return scores[rng.integers(len(scores), size=len(tasks)), [int(task) for task in tasks]].tolist()

    validator = Validator(
        [str(task) for task in rng.permutation(trials[0].shape[1])],
        evaluate,
        fraction=fraction,
        noisy=any(len(scores) > 1 for scores in trials),
        early_stop=method != "even",
        seed=int(rng.integers(2**31)),
        method="default" if method == "even" else method,
    )
    estimates = [
        validator.score(str(c), None if parent is None else str(parent), full=c < FULL_RUNS)
        for c, parent in enumerate(recording.parents)
    ]
    mean, low, high = np.array([(e.mean, e.low, e.high) for e in estimates[FULL_RUNS:]]).T
    later = truth[FULL_RUNS:]
    cover = np.mean((low - 1e-9 <= later) & (later <= high + 1e-9))
    return truth.max() - truth[int(validator.select())], np.mean((mean - later) ** 2), cover, np.mean(high - low)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path)
    source.add_argument("--simulated", action="store_true")
    parser.add_argument("--fraction", type=float, default=0.2)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--methods", nargs="+", choices=["even", *METHODS], default=["default", "even", "difference"])
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    recorded = {} if args.simulated else {path.stem: read(path) for path in sorted(args.folder.glob("*.csv"))}
    if not args.simulated and not recorded:
        parser.error(f"{args.folder} holds no .csv files")

    tables = {seed: recorded or simulated(seed) for seed in seeds}

    for method in args.methods:
        print(f"\n{method:30} regret   rmse  cover  width")
        figures, regret_variance = [], 0.0
        for name in tables[seeds[0]]:
            runs = np.array([play(tables[seed][name], method, args.fraction, seed) for seed in seeds])
            regret, squared, cover, width = runs.mean(axis=0)
            figures.append(100 * np.array([regret, squared**0.5, cover, width]))
            regret_variance += runs[:, 0].var() / args.seeds
            print(f"{name:30}", *(f"{figure:6.2f}" for figure in figures[-1]), flush=True)
        print(f"{'mean':30}", *(f"{figure:6.2f}" for figure in np.mean(figures, axis=0)))
        print(f"{'standard error over seeds':30} {100 * regret_variance**0.5 / len(figures):6.2f}")


if __name__ == "__main__":
    main()
