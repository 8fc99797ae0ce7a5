"""Whether the search's own cost grows faster than its work, and what resuming costs.

python benchmarks/search/growth.py [--scenarios 7500] [--block 1400]

The agent and its patches are a simulation that costs next to nothing, so the CPU time is curricle's.
One run is timed over ten blocks of rollouts, and then opened again.
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from itertools import count, pairwise

import curricle

MISTAKES = [
    "picked the wrong currency",
    "left a required field empty",
    "called a tool that does not exist",
    "stopped before the last step",
    "quoted an outdated price",
    "mixed up two customers",
    "sent the message twice",
    "ignored the attachment",
]
BLOCKS = 10
MOST_GROWTH, MOST_RESUMING, MOST_MEGABYTES = 12, 0.1, 1024


def evaluate(harness, tasks):
    rules = harness["rules"].split()
    return [
        curricle.Rollout(1, "Passed.")
        if task["kind"] >= len(MISTAKES) or str(task["kind"]) in rules
        else curricle.Rollout(0, f"The agent {MISTAKES[task['kind']]}.")
        for task in tasks
    ]


def search(tasks, block, folder):
    """The CPU seconds at the end of each block. Few tries cure, so the work does not run out."""
    prices = {"usd_per_rollout": 1, "usd_per_patch": 1}  # Dearer patches would run out before the rollouts do.
    settings = curricle.Settings(embedder="text", without=["retirement"], **prices)
    arguments = {"max_rollouts": 2 * BLOCKS * block, "run_dir": folder, "settings": settings}
    start, rollouts, marks = time.process_time(), count(1), []

    def timed(harness, batch):
        marks.extend(time.process_time() - start for _ in batch if next(rollouts) % block == 0)
        return evaluate(harness, batch)

    with curricle.Curriculum({"rules": ""}, tasks[65:], tasks[:65], timed, **arguments) as run:
        while len(marks) < BLOCKS:
            brief = run.ask()
            kind = brief.scenarios[0].data["kind"]
            cures = kind < 3 and random.Random(brief.step).random() < 0.5
            run.tell({"rules": f"{brief.parent['rules']} {kind if cures else f'note{brief.step}'}"})
    start = time.process_time()
    with curricle.Curriculum({"rules": ""}, tasks[65:], tasks[:65], evaluate, **arguments) as run:
        run.ask()
        return marks, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scenarios", type=int, default=7500)
    parser.add_argument("--block", type=int, default=1400)
    args = parser.parse_args()
    tasks = [{"id": n, "input": f"Request {n}", "kind": n % 16} for n in range(args.scenarios + 65)]
    with tempfile.TemporaryDirectory() as folder:
        search(tasks[:200], 10, f"{folder}/warm-up")  # Loads the libraries.
        marks, resuming = search(tasks, args.block, f"{folder}/run")
    growth, share = marks[-1] / marks[0], resuming / marks[-1]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print("seconds a block:", *(f"{end - start:.1f}" for start, end in pairwise([0, *marks])))
    print(f"growth {growth:.1f}x (at most {MOST_GROWTH}); resuming {share:.0%} (at most {MOST_RESUMING:.0%})")
    print(f"peak memory {megabytes:.0f} MB (under {MOST_MEGABYTES})")
    sys.exit(growth > MOST_GROWTH or share > MOST_RESUMING or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    main()
