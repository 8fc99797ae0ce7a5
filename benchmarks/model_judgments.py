"""How many of a real model's judgments are usable, and does it group failures better than the offline rules?

    python benchmarks/model_judgments.py FAILURES.jsonl [--model NAME --base-url URL] [--run FOLDER]

The file has `text`, `task`, `scenario` and `label` on each line. A random sample of it is grouped offline, and then
reviewed by the model if one is given. AMI is adjusted mutual information with the labels: 0 is chance, 1 is identical.
The model then rates patterns, and chooses between a draw and a pull, in simulated runs over the patterns that it found.
A judgment is usable if it passes every check, repairs allowed. That says nothing of whether it is wise.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from sklearn.metrics import adjusted_mutual_info_score as ami

from curricle.bandit.arms import Arm, Attempt, Situation
from curricle.bandit.model_judges import model_explorer, model_rater
from curricle.core.records import Model, Trial
from curricle.llm.chat import ChatClient
from curricle.patterns.ingest import Ingest
from curricle.patterns.storage import load_registry
from curricle.store.database import Database
from curricle.store.journal import StoredJournal


def sample(path, count, seed):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    drawn = random.Random(seed).sample(list(enumerate(rows)), min(count, len(rows)))
    failures = [Trial(str(i), row["scenario"], 0.0, row["task"], row["text"]) for i, row in drawn]
    return failures, [row["label"] for _, row in drawn]


def group(database, failures, labels, model):
    Ingest(database, model=model).run(failures)
    registry = load_registry(database)
    groups = [registry.patterns_of(failure.id)[0] for failure in failures]
    sizes = sorted(Counter(groups).values(), reverse=True)
    print(f"{model.name if model else 'offline'}: AMI {ami(labels, groups):.2f}, {len(sizes)} patterns of {sizes}")
    return registry.live()


def simulated_situation(patterns, chance):
    """Two or three of the patterns, some of them pulled already."""
    arms, history = [], []
    for number, pattern in enumerate(chance.sample(patterns, min(chance.randint(2, 3), len(patterns)))):
        scenarios, is_cured = (f"s{number}",), chance.random() < 0.5
        pull = Attempt(len(history) + 2, scenarios, "accepted" if is_cured else "rejected", (0.0,), (float(is_cured),))
        pulls = (pull,) if chance.random() < 0.5 else ()
        history += pulls
        failing = () if pulls and is_cured else scenarios
        observations = (1.0, float(bool(failing))) if pulls else (1.0,)
        arms.append(Arm(pattern.id, pattern.label, scenarios, failing, attempts=pulls, observations=observations))
    accepted = [attempt for attempt in history if attempt.outcome == "accepted"]
    return Situation(len(history) + 2, arms, chance.randint(0, 60), 12, lineage=accepted, history=history)


def count_replies(database):
    return database.query("SELECT count(*) FROM journal WHERE kind = 'model call'")[0][0]


def judge(database, model, situations):
    client = ChatClient(model, StoredJournal(database))
    ratings = list(map(model_rater(client), situations))
    whole = sum(len(given) == len(situation.arms) for given, situation in zip(ratings, situations, strict=True))
    print(f"prioritize: {whole} of {len(situations)} usable", flush=True)
    decisions = map(model_explorer(client, lambda _: "draw"), situations)
    actions = Counter(decision.action for decision in decisions if decision.judge == "model")
    print(f"explore: {actions.total()} of {len(situations)} usable ({actions['draw']} draws, {actions['pull']} pulls)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--api-key-env", default="OPENAI_API_KEY")
    parser.add_argument("--run", type=Path, help="keep the model's replies here, so that a second go pays for none")
    parser.add_argument("--failures", type=int, default=60)
    parser.add_argument("--situations", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    failures, labels = sample(args.file, args.failures, args.seed)
    print(f"{len(failures)} failures of {len(set(labels))} types")
    with Database.write(None, "ingest") as database:
        group(database, failures, labels, None)
    if args.model:
        model, chance = Model(args.model, args.base_url, args.api_key_env), random.Random(args.seed)
        with Database.write(args.run, "ingest") as database:
            patterns = group(database, failures, labels, model)
            print(f"in {count_replies(database)} calls:", *(each.label for each in patterns), sep="\n  ", flush=True)
            judge(database, model, [simulated_situation(patterns, chance) for _ in range(args.situations)])
            print(f"{count_replies(database)} replies in all, repairs included")


if __name__ == "__main__":
    main()
