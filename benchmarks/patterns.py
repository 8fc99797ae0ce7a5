"""Do the patterns match known failure types, and how much does the order of arrival matter?

    python benchmarks/patterns.py [FOLDER | --held-out] [--embedder NAME] [--model NAME --base-url URL]

FOLDER holds JSON Lines files with `text`, `task`, `scenario` and `label`. Without it, the failures are simulated.
All figures are adjusted mutual information (AMI): 0 is chance and 1 is identical.

one ingest    against the labels, with everything ingested at once
five ingests  against the labels, a fifth at a time; failures stay where an earlier ingest put them
search        against the labels, three at a time as in a search, where failures may move
order         beside each, the agreement between the groupings of different shuffles
"""

import argparse
import json
import random
from itertools import combinations
from pathlib import Path
from statistics import mean

from patterns_simulated import simulated_failures
from patterns_sources import HELD_OUT, TUNED_ON, generated
from sklearn.metrics import adjusted_mutual_info_score as ami

from curricle.core.records import Model, Trial
from curricle.patterns.book import PatternBook
from curricle.patterns.ingest import Ingest
from curricle.patterns.storage import load_registry
from curricle.store.database import Database
from curricle.store.journal import StoredJournal


def load(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    failures = [Trial(str(i), row["scenario"], 0.0, row["task"], row["text"]) for i, row in enumerate(rows)]
    return failures, [row["label"] for row in rows]


def ingested(failures, parts, options):
    with Database.write(None, "ingest") as database:
        tallies = [Ingest(database, **options).run(failures[part::parts]) for part in range(parts)]
        if fallbacks := sum(tally.model_fallbacks for tally in tallies):
            print(f"  the model left {fallbacks} of {len(failures)} failures to the offline extractor")
        return load_registry(database)


def searched(failures, options):
    with Database.write(None, "search") as database:
        book = PatternBook(database, StoredJournal(database), **options)
        for start in range(0, len(failures), 3):
            book.add(failures[start : start + 3], start // 3 + 1)
        return book.registry


def measure(failures, labels, group, orders):
    """Mean AMI with the labels, mean AMI between orders, and the mean number of patterns."""
    registries = [group(random.Random(seed).sample(failures, len(failures))) for seed in range(orders)]
    groupings = [[registry.patterns_of(failure.id)[0] for failure in failures] for registry in registries]
    between = mean(ami(*pair) for pair in combinations(groupings, 2)) if orders > 1 else float("nan")
    return mean(ami(labels, each) for each in groupings), between, mean(len(set(each)) for each in groupings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--held-out", action="store_true", help="simulate the sources that nothing was tuned on")
    parser.add_argument("--embedder", default="onnx")
    parser.add_argument("--model", help="have this model review the groups, with one ingest only")
    parser.add_argument("--base-url")
    parser.add_argument("--api-key-env", default="OPENAI_API_KEY")
    parser.add_argument("--orders", type=int, help="shuffles to average over (default 3, or 1 with --model)")
    parser.add_argument("--limit", type=int, help="use only this many failures of each set, drawn at random")
    args = parser.parse_args()
    if args.folder:
        sets = {path.stem: load(path) for path in sorted(args.folder.glob("*.jsonl"))}
    else:
        sets = {
            source.__name__: generated(source, 300, seed=100) for source in (HELD_OUT if args.held_out else TUNED_ON)
        }
        if not args.held_out:
            sets |= {f"paraphrases, {count}": simulated_failures(count, seed=100) for count in (30, 100, 600)}
    if not sets:
        parser.error(f"{args.folder} holds no .jsonl file")

    options = {"embedder": args.embedder, "model": args.model and Model(args.model, args.base_url, args.api_key_env)}
    ways = {"one ingest": lambda failures: ingested(failures, 1, options)}
    if not args.model:
        ways["five ingests"] = lambda failures: ingested(failures, 5, options)
        ways["search"] = lambda failures: searched(failures, options)
    for way, group in ways.items():
        print(f"{way:20}{'AMI':>6}{'order':>7}{'patterns':>10}{'types':>7}")
        scores = []
        for name, (failures, labels) in sets.items():
            if args.limit and args.limit < len(failures):
                drawn = random.Random(0).sample(list(zip(failures, labels, strict=True)), args.limit)
                failures, labels = map(list, zip(*drawn, strict=True))
            score, between, found = measure(failures, labels, group, args.orders or (1 if args.model else 3))
            scores.append(score)
            print(f"  {name:18}{score:6.2f}{between:7.2f}{found:10.0f}{len(set(labels)):7}", flush=True)
        print(f"  {'mean':18}{mean(scores):6.2f}")


if __name__ == "__main__":
    main()
