"""Are the labels true of real runs? Exits with 1 if one is not.

    python benchmarks/patterns_labels.py PATH... [--embedder NAME]

Each path is ingested alone. A label is sought in the original feedback, and in what
the run's trace and output show. It must hold for as many failures as it says, for most unless it says that it is
mixed, and for a larger share of its failures than of the passes.
"""

import argparse
import re
import sys

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.patterns.ingest import Ingest
from curricle.patterns.symptoms import read_symptoms
from curricle.patterns.views import PatternViews
from curricle.readers.traces import read_traces
from curricle.store.database import Database

LABEL = re.compile(r"(Mixed, such as: |Variously worded: )?(.*?)(?: #\d+)?(?: \((\d+) of \d+\))?")


def shows(run, claim):
    said = ".*".join(r"\W*".join(map(re.escape, re.findall(r"\w+", part))) for part in claim.split("…"))
    return any(re.search(said, text, re.I | re.S) for text in (run.feedback, *read_symptoms(run).statements()))


def false_labels(path, embedder):
    runs = {run.id: run for run in read_traces(path) if isinstance(run, Trial) and run.score is not None}
    passes = [run for run in runs.values() if run.score >= 0.5]
    with Database.write(None, "ingest") as database:
        Ingest(database, embedder=embedder).run(runs.values())
        views = PatternViews(database)
        for pattern in (each for each in views.summaries() if views.registry.patterns[each["id"]].claim):
            caveat, claim, stated = LABEL.fullmatch(pattern["label"]).groups()
            members = [runs[failure] for failure in views.members[pattern["id"]]]
            holding, passing = (sum(shows(run, claim) for run in group) for group in (members, passes))
            is_telling = 2 * holding > len(members) and passing * len(members) < holding * max(len(passes), 1)
            is_true = holding >= int(stated or len(members)) and (caveat or is_telling)
            print(f"{'ok' if is_true else 'FALSE':6}{holding}/{len(members)}, {passing} passes: {pattern['label']}")
            yield not is_true


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--embedder", default="onnx")
    args, verdicts = parser.parse_args(), []
    for path in args.paths:
        try:
            verdicts += false_labels(path, args.embedder)
        except InputError as error:
            print(f"not read: {error}")
    print(f"{sum(verdicts)} of {len(verdicts)} labels are false")
    sys.exit(any(verdicts) or not verdicts)


if __name__ == "__main__":
    main()
