"""What each part of the default method is worth: the change in gain when it alone is switched off.

    python benchmarks/search/ablation.py [WORKLOAD ...] [--seeds 20]

Each workload runs at its smaller budget. A change is in points, paired by seed, with its standard error.
"""

import argparse

from gains import WORKLOADS, measure

import curricle
from curricle.curriculum.settings import PARTS

VARIANTS = {f"without {part}": {"without": [part]} for part in PARTS} | {
    "priority uniform": {"priority": "uniform"},
    "noisy false": {"noisy": False},
}


def gains(workload, seeds, **settings):
    make, _, budgets = WORKLOADS[workload]
    return measure(make, "curricle", budgets[0], range(seeds), settings=curricle.Settings(**settings))["gains"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["rules", "agent", "labels"])
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    usual = {name: gains(name, args.seeds) for name in args.workloads}
    print(f"{'':24}", *(f"{name:>12}" for name in usual))
    print(f"{'default':24}", *(f"{one.mean():12.1f}" for one in usual.values()))
    for variant, settings in VARIANTS.items():
        changes = [gains(name, args.seeds, **settings) - usual[name] for name in usual]
        cells = (f"{one.mean():+6.1f} ±{one.std(ddof=1) / len(one) ** 0.5:4.1f}" for one in changes)
        print(f"{variant:24}", *cells, flush=True)


if __name__ == "__main__":
    main()
