"""How often a verdict is right, on the simulated parser, where every patch's true gain is known.

python benchmarks/search/verdicts.py [--seeds 30] [--first-seed 0]
"""

import argparse
import json
import re

import numpy as np
from workloads import Rules

import curricle

HARMFUL = -10  # Points.


def verdicts(seed):
    """For each patch: its true gain, whether it broke nothing, whether it was accepted, and its printed interval."""
    work = Rules(seed)

    def evaluate(harness, tasks):
        batch = work.evaluate(tasks, harness)
        return list(map(curricle.Rollout, batch.scores, batch.outputs))

    options = {"max_rollouts": 600, "settings": curricle.Settings(seed=seed)}
    with curricle.Curriculum(work.seed_candidate, work.train, work.val, evaluate, **options) as search:
        while brief := search.ask():
            shown = [*brief.batch, *brief.examples]
            records = [{"id": one.item.data["id"], "Feedback": one.rollout.feedback} for one in shown]
            child = work.propose_new_texts(brief.parent, {"harness": records}, [])
            verdict = search.tell(child)
            old, new = (json.loads(one["harness"])["too broad"] for one in (brief.parent, child))
            gain = 100 * (work.test_score(child) - work.test_score(brief.parent))
            printed = re.search(r"(\S+) ± (\S+) points", verdict.reason)
            yield (
                gain,
                all(rule in old for rule in new),
                verdict.accepted,
                printed and list(map(float, printed.groups())),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    rows = [row for seed in range(args.first_seed, args.first_seed + args.seeds) for row in verdicts(seed)]
    counts = {
        "harmful patches accepted": [accepted for gain, _, accepted, _ in rows if gain <= HARMFUL],
        "harmless cures rejected": [not accepted for gain, harmless, accepted, _ in rows if harmless and gain > 0],
        "intervals that held": [abs(gain - printed[0]) <= printed[1] for gain, _, _, printed in rows if printed],
    }
    for name, outcomes in counts.items():
        print(f"{name}: {sum(outcomes)} of {len(outcomes)} ({np.mean(outcomes):.1%})")


if __name__ == "__main__":
    main()
