"""Clock time and busy slots on a simulated cluster, against plain GEPA.

python benchmarks/search/slots.py [--seeds 20] [--slots 16 64]

Both searches are real. The clock is simulated: a rollout takes one unit of time on one slot, and so does a patch.
"""

import argparse
import json
import math
import sys
from dataclasses import dataclass, field

import gepa
import numpy as np
from workload import Silent, arguments

import curricle.gepa


@dataclass
class Cluster:
    """Wraps an adapter, and notes the true gain of the best candidate as time passes."""

    adapter: object
    slots: int
    gain_of: object
    now: float = 0.0
    rollouts: int = 0
    gains: list = field(default_factory=lambda: [(0.0, 0.0)])

    def evaluate(self, batch, candidate, capture_traces=False):
        self.now += math.ceil(len(batch) / self.slots)
        self.rollouts += len(batch)
        return self.adapter.evaluate(batch, candidate, capture_traces)

    def make_reflective_dataset(self, *args):
        return self.adapter.make_reflective_dataset(*args)

    def propose_new_texts(self, *args):
        self.now += 1
        return self.adapter.propose_new_texts(*args)

    def on_iteration_end(self, event):
        state = event["state"]
        # curricle's best so far may not have been run on the validation tasks yet.
        best = getattr(state, "best_index", int(np.argmax(state.program_full_scores_val_set)))
        self.note(state.program_candidates[best])

    def note(self, candidate):
        self.gains.append((self.now, self.gain_of(candidate)))

    def gain_at(self, time):
        return next(gain for when, gain in reversed(self.gains) if when <= time)


def run(optimize, seed, slots, budget, **extra):
    given, test_score = arguments(seed)
    start, known = test_score(given["seed_candidate"]), {}

    def gain_of(candidate):
        if (key := json.dumps(candidate)) not in known:
            known[key] = 100 * (test_score(candidate) - start)
        return known[key]

    cluster = given["adapter"] = Cluster(given["adapter"], slots, gain_of)
    result = optimize(**given, max_metric_calls=budget, seed=seed, callbacks=[cluster], logger=Silent(), **extra)
    cluster.note(result.best_candidate)
    return cluster


def describe(runs):
    busy = sum(one.rollouts for one in runs) / sum(one.now * one.slots for one in runs)
    return np.mean([one.gains[-1][1] for one in runs]), np.mean([one.now for one in runs]), busy


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--slots", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--budget", type=int, default=1400)
    args = parser.parse_args()
    print("slots  method    final gain   time   busy  time to GEPA's final gain")
    missed = False
    for slots in args.slots:
        wide = {"settings": curricle.Settings(round_size=slots), "chunk_size": slots}
        theirs = [run(gepa.optimize, seed, slots, args.budget) for seed in range(args.seeds)]
        ours = [run(curricle.gepa.optimize, seed, slots, args.budget, **wide) for seed in range(args.seeds)]
        goal, allowed, _ = describe(theirs)
        times = range(int(max(one.now for one in ours)) + 1)
        reached = next((time for time in times if np.mean([one.gain_at(time) for one in ours]) >= goal), math.inf)
        for name, runs, to_goal in (("GEPA", theirs, allowed), ("curricle", ours, reached)):
            gain, time, busy = describe(runs)
            print(f"{slots:5}  {name:8}  {gain:10.1f}  {time:5.0f}  {busy:5.0%}  {to_goal:25.0f}", flush=True)
        missed |= reached > allowed or (slots == 16 and describe(ours)[1] > allowed)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
