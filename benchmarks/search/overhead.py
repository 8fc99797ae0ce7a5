"""curricle's own CPU time per iteration on GEPA's engine, with the adapter and the embedding model set aside.

python benchmarks/search/overhead.py [--budget 1400] [--seeds 3]
"""

import argparse
import sys
import tempfile
import time

from workload import Silent, arguments

import curricle.gepa
from curricle.llm.embedders import Embedder

TARGET_MS = 100


class Stopwatch:
    """Times this thread alone, since a model runtime's threads go on spinning after it returns."""

    seconds = 0.0

    def around(self, call):
        def timed(*args, **kwargs):
            start = time.thread_time()
            try:
                return call(*args, **kwargs)
            finally:
                self.seconds += time.thread_time() - start

        return timed


class Iterations:
    count = 0

    def on_iteration_end(self, event):
        self.count += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--budget", type=int, default=1400)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    curricle.gepa.optimize(**arguments(0)[0], max_metric_calls=40, logger=Silent())  # Loads the libraries.
    whole, theirs, iterations = Stopwatch(), Stopwatch(), Iterations()
    Embedder.embed = theirs.around(Embedder.embed)
    for seed in range(args.seeds):
        given, _ = arguments(seed)
        given["adapter"].evaluate = theirs.around(given["adapter"].evaluate)
        with tempfile.TemporaryDirectory() as folder:
            run = {"max_metric_calls": args.budget, "seed": seed, "run_dir": folder, "callbacks": [iterations]}
            whole.around(curricle.gepa.optimize)(**given, **run, logger=Silent())
    each = 1000 * (whole.seconds - theirs.seconds) / iterations.count
    print(f"{each:.0f} ms an iteration over {iterations.count} iterations (target: under {TARGET_MS})")
    sys.exit(each >= TARGET_MS)


if __name__ == "__main__":
    main()
