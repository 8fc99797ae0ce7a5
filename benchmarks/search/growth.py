"""Whether the search's own cost grows faster than its work, and what resuming costs.

python benchmarks/search/growth.py [--scenarios 7500] [--rollouts 1400 14000]

The agent and its patches are a simulation that costs next to nothing, so the CPU time is curricle's.
"""

import argparse
import random
import resource
import sys
import tempfile
import time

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
MOST_GROWTH, MOST_RESUMING, MOST_MEGABYTES = 12, 0.1, 1024


def evaluate(harness, tasks):
    rules = harness["rules"].split()
    return [
        curricle.Rollout(1, "Passed.")
        if task["kind"] >= len(MISTAKES) or str(task["kind"]) in rules
        else curricle.Rollout(0, f"The agent {MISTAKES[task['kind']]}.")
        for task in tasks
    ]


def search(tasks, rollouts, folder):
    """The CPU seconds of a whole run, and the rollouts that it used. Few tries cure, so the work does not run out."""
    prices = {"usd_per_rollout": 1, "usd_per_patch": 2}  # Dearer patches would run out before the rollouts do.
    start, settings = time.process_time(), curricle.Settings(embedder="text", without=["retirement"], **prices)
    arguments = {"max_rollouts": rollouts, "run_dir": folder, "settings": settings}
    with curricle.Curriculum({"rules": ""}, tasks[65:], tasks[:65], evaluate, **arguments) as run:
        while brief := run.ask():
            kind = brief.scenarios[0].data["kind"]
            cures = kind < 3 and random.Random(brief.step).random() < 0.5
            run.tell({"rules": f"{brief.parent['rules']} {kind if cures else f'note{brief.step}'}"})
        return time.process_time() - start, run.result().rollouts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scenarios", type=int, default=7500)
    parser.add_argument("--rollouts", type=int, nargs=2, default=[1400, 14000])
    args = parser.parse_args()
    tasks = [{"id": n, "input": f"Request {n}", "kind": n % 16} for n in range(args.scenarios + 65)]
    search(tasks[:200], 60, None)  # Loads the libraries.
    seconds = []
    for budget in args.rollouts:
        with tempfile.TemporaryDirectory() as folder:
            (whole, used), (resuming, _) = search(tasks, budget, folder), search(tasks, budget, folder)
        seconds.append(whole * budget / used)  # As if all of the budget had been used.
        print(f"budget {budget:,}: {used:,} rollouts in {whole:.1f} s; opened again in {resuming:.1f} s", flush=True)
    growth, megabytes = seconds[1] / seconds[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"growth {growth:.1f}x (at most {MOST_GROWTH}); resuming {resuming / whole:.0%} (at most {MOST_RESUMING:.0%})"
    )
    print(f"peak memory {megabytes:.0f} MB (under {MOST_MEGABYTES})")
    sys.exit(growth > MOST_GROWTH or resuming > MOST_RESUMING * whole or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    main()
