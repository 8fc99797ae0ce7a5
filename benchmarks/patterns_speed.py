"""Time and memory of `curricle patterns ingest` and `list`, as whole processes. Exits with 1 if a target is missed.

    python benchmarks/patterns_speed.py [--small 10000] [--large 100000] [--embedder onnx]

The failures are simulated, short and all different, so that no embedding is saved by a cache and the rest of the
work weighs as much as it can. Times are CPU seconds on one thread.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from patterns_simulated import simulated_failures

EMBED_ONLY = """
import json, sys
from curricle.llm.embedders import load_embedder
load_embedder(sys.argv[2]).embed([json.loads(line)["feedback"] for line in open(sys.argv[1])])
"""
WORDS = (
    "amber basil cedar delta ember fern garnet hazel iris jade kelp lotus maple nova olive pearl quartz river sage "
    "tiger urban violet willow yellow zebra anchor bridge castle dragon eagle forest garden harbor island jungle"
)


def write_failures(path: Path, count: int) -> None:
    rng, words = random.Random(0), WORDS.split()
    with path.open("w", encoding="utf-8") as file:
        for failure in simulated_failures(count)[0]:
            unique = replace(failure, feedback=f"{failure.feedback} Worker {' '.join(rng.sample(words, 4))}.")
            file.write(json.dumps({key: value for key, value in asdict(unique).items() if value not in (None, "")}))
            file.write("\n")


def measure(*arguments: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes of one Python process."""
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=one_thread)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=100_000)
    parser.add_argument("--embedder", default="onnx")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, patterns, ingests = args.keep or Path(temporary), ("-m", "curricle", "patterns"), []
        folder.mkdir(exist_ok=not args.keep)
        for name, count in (("small", args.small), ("large", args.large)):
            write_failures(source := folder / f"{name}.jsonl", count)
            ingests.append(measure(*patterns, "ingest", source, "--run", folder / name, "--embedder", args.embedder))
            print(f"ingest of {count:,}: {ingests[-1][0]:.1f} s, {ingests[-1][1]:.0f} MB", flush=True)
        embedding, _ = measure("-c", EMBED_ONLY, folder / "small.jsonl", args.embedder)
        print(f"embedding {args.small:,}: {embedding:.1f} s")
        listing = sorted(measure(*patterns, "list", "--run", folder / "large")[0] for _ in range(3))[1]
    results = [
        ("ingest over embedding", ingests[0][0] / embedding, 1.5),
        ("large over small", ingests[1][0] / ingests[0][0], 1.2 * args.large / args.small),
        ("peak MB", ingests[1][1], 2000),
        ("list, seconds", listing, 1),
    ]
    for name, value, most in results:
        print(f"{name:24}{value:8.2f}  target at most {most:g}{'' if value <= most else '  MISSED'}")
    sys.exit(any(value > most for _, value, most in results))


if __name__ == "__main__":
    main()
