"""What is each offline rule worth? Turns the rules off one at a time.

    python benchmarks/patterns_ablation.py FOLDER [--only TEXT]

FOLDER is as for patterns.py. The figures are the adjusted mutual information lost without the rule: on FOLDER's sets
on average, on the one of them that loses most, and on the simulated set that loses most. The simulated sets stand for
kinds of feedback that FOLDER may lack, such as logs, and come in a large and a small size.
"""

import argparse
import re
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from patterns import ingested, load
from patterns_simulated import simulated_failures
from patterns_sources import HELD_OUT, TUNED_ON, generated
from sklearn.metrics import adjusted_mutual_info_score as ami

from curricle.patterns import masking

NEVER = re.compile("(?!)")


def nothing(*_):
    return []


def unchanged(first, *_):
    return first


RULES = {
    "JSON feedback as headings": ("feedback._as_lines", str.splitlines),
    "headings": ("feedback._HEADING", NEVER),
    "remarks after a value": ("feedback._is_remark", nothing),
    "expected values in sentences": ("feedback._within_sentences", nothing),
    "stack frames": ("symptoms._NOISE", NEVER),
    "code lines": ("symptoms._is_code", nothing),
    "messages in quotations": ("symptoms._unwrapped", unchanged),
    "error lines": ("symptoms.ERROR_LINE", NEVER),
    "complaints first": ("symptoms._complaints", unchanged),
    "however": ("symptoms._TURN", NEVER),
    "names apart": ("symptoms._with_names_apart", tuple),
    "the task's words": ("symptoms.cut_echo", unchanged),
    "numbers and paths": ("masking._DETAIL", NEVER),
    "calls": ("symptoms.call_traits", lambda *_, **__: []),
    "differences": ("symptoms.differences", nothing),
    "near misses": ("differences._near_miss", nothing),
    "near numbers": ("differences._near_number", nothing),
    "distinct messages": ("offline.part_distinct_messages", nothing),
    "wording": ("features._WORDING", 0),
    "rare words": ("features._rarity", lambda _: {}),
    "centring": ("features._CENTRING", 0),
    "recurring subtypes": ("features._recurring_subtypes", lambda _: {}),
    "statement weights": ("features._weights", lambda *_: {}),
    "caution among few": ("clustering._CAUTION", 0),
}


def scores(sets):
    found = {}
    for name, (failures, labels) in sets.items():
        registry = ingested(failures, 1, {"embedder": "onnx"})
        found[name] = ami(labels, [registry.patterns_of(failure.id)[0] for failure in failures])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="rules whose names match this regular expression")
    args = parser.parse_args()
    real = {path.stem: load(path) for path in sorted(args.folder.glob("*.jsonl"))}
    simulated = {}
    for count in (150, 25):
        simulated |= {f"{source.__name__} {count}": generated(source, count, 100) for source in TUNED_ON + HELD_OUT}
        simulated[f"paraphrases {count}"] = simulated_failures(count, 100)
    whole = scores(real | simulated)
    print("all rules:", *(f"{name} {whole[name]:.3f}" for name in real), f"mean {mean(map(whole.get, real)):.3f}")
    print(f"simulated: {mean(map(whole.get, simulated)):.3f}\n{'rule':30}{'mean':>7}{'most':>7}{'simulated':>11}")
    for rule, (target, off) in RULES.items():
        if re.search(args.only, rule):
            with patch(f"curricle.patterns.{target}", off):
                masking.without_details.cache_clear()
                lost = {name: whole[name] - score for name, score in scores(real | simulated).items()}
            on_real, worst = [lost[name] for name in real], max(simulated, key=lost.get)
            print(f"{rule:30}{mean(on_real):7.3f}{max(on_real):7.3f}{lost[worst]:11.3f}  {worst}", flush=True)


if __name__ == "__main__":
    main()
