"""The size of the report at 10,000 rollouts, and the CPU time that it takes.

One run is a real search on a simulated problem. The other is written straight into a store, with a candidate for every
three rollouts and a thousand patterns. In both, the texts are long and costly to escape.

    python benchmarks/report.py [--keep DIR]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from curricle.core.records import Event, Item, Rollout, Setup
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize
from curricle.curriculum.settings import Settings
from curricle.report.page import render
from curricle.store.candidates import CandidateTable
from curricle.store.database import Database
from curricle.store.events import add_event
from curricle.store.patterns import put
from curricle.store.rollouts import Request, RolloutTable

ROLLOUTS = 10_000
LIMIT_MB = 10
KINDS = 400


def prose(seed: object, lines: int) -> str:
    words = random.Random(str(seed)).choices(["<tool>", '"call"', "failed", "&", "中文", "again", "the"], k=10 * lines)
    return "\n".join(" ".join(words[start : start + 10]) for start in range(0, len(words), 10))


def search(folder: Path) -> None:
    def items(split: str, count: int) -> list[Item]:
        return [Item(f"{split}-{n}", (split, n), prose((split, n), 15), f"kind {n % KINDS}") for n in range(count)]

    def runner(harness, tasks, split):
        rollouts = {}
        for position, task in enumerate(tasks):
            name = (task.id, harness["cured"])
            passed = task.data[1] % 4 == 0 or f"[{task.category}]" in harness["cured"]
            rollouts[position] = Rollout(float(passed), prose(name, 15), prose(name, 5), prose(name, 300))
        yield rollouts

    def propose(brief, journal):
        is_cure = random.Random(brief.step).random() < 0.03
        cured = brief.parent["cured"] + f"[{brief.scenarios[0].category}]\n" * is_cure
        return Patch({"cured": cured, "prompt": prose(brief.step, 150)}, note=prose(brief.step, 10))

    setup = Setup({"cured": "", "prompt": prose(0, 150)}, items("train", 2_000), items("validation", 50), (), runner)
    settings = Settings(arms="category", embedder="text")
    optimize(setup, propose, settings=settings, max_rollouts=ROLLOUTS, run_dir=folder)


def crowd(folder: Path) -> None:
    with Database.write(folder, "search") as database, database.transaction():
        rollouts, chance = RolloutTable(database), random.Random(0)
        patterns = [f"p{n:010}" for n in range(1_000)]
        put(database, "patterns", [(p, prose(p, 3), prose(p, 20), 0, "active", 0, "null", None, 0) for p in patterns])
        database.many(
            "INSERT INTO items (split, id, position, fingerprint, input, category)"
            " VALUES ('validation', ?, ?, ?, ?, ?)",
            [(n, n, n, prose(n, 15), prose(n % KINDS, 2)) for n in range(500)],
        )
        parent, figures = "seed", {"mean": 0.5, "low": 0.4, "high": 0.6}
        candidates = CandidateTable(database, seed := {"prompt": prose(0, 20_000)})
        candidates.add(parent, None, 0, seed)
        add_event(database, Event(0, "standing", {"best": parent, **figures}))
        for step in range(1, ROLLOUTS // 3 + 2):
            name, arm, text, accepted = f"c-{step:010}", patterns[step % 1_000], prose(step, 20), step % 3 == 0
            candidates.add(name, parent, step, {"prompt": prose(step, 150)})
            runs = [(parent, "train", "pull"), (name, "train", "patch"), (name, "validation", "validation")]
            rollouts.add(
                (
                    Request(candidate, split, str(step % 500), f"{step}-{purpose}", purpose, step),
                    Rollout(chance.random(), text, text, text * 15, 0.01),
                )
                for candidate, split, purpose in runs
            )
            put(database, "evidence", [(f"{step}-pull", str(step), parent, "pre_patch", step, arm, None)])
            put(database, "failures", [(f"{step}-pull", 0, text, text, text, "model", "null")])
            put(database, "pattern_pulls", [(arm, step, "[]", name, "accepted" if accepted else "rejected", text)])
            put(database, "pattern_ratings", [(p, step, "null", "model", 0.1) for p in chance.sample(patterns, 10)])
            verdict = {"candidate": name, "accepted": accepted, "before": 0, "after": 1, "validation": figures}
            parent = name if accepted else parent
            for kind, data in {
                "step": {"action": "pull", "arm": arm, "reason": text, "judge": "model"},
                "batch": {"scenarios": [step], "failures": 1},
                "verdict": {"arm": arm, "reason": text, "note": text, **verdict},
                "standing": {"best": parent, **figures, "mean": chance.uniform(0.4, 0.6)},
            }.items():
                add_event(database, Event(step, kind, data, 3 * step))
        rollouts.add(
            (Request(name, "validation", str(n), f"{name}-{n}", "run-off", step), Rollout(chance.random(), text, usd=0))
            for name in ("seed", parent)
            for n in range(500)
        )


RUNS = {"search": search, "crowded": crowd}


def measure(name: str, folder: Path) -> float:
    if not folder.exists():
        RUNS[name](folder)
    with Database.read(folder) as database:
        began = time.process_time()
        page = render(database, name).encode()
        seconds = time.process_time() - began
        counts = [
            database.query(f"SELECT count(*) FROM {table}")[0][0] for table in ("rollouts", "candidates", "patterns")
        ]
    folder.with_suffix(".html").write_bytes(page)
    store, size = (folder / "run.sqlite").stat().st_size / 1e6, len(page) / 1e6
    print(
        name,
        *(f"{count:,}" for count in counts),
        f"{store:.0f} MB",
        f"{size:.1f} MB",
        f"{seconds:.0f} s",
        sep=" | ",
        flush=True,
    )
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="Keep the runs and reports here, and reuse the runs next time.")
    keep = parser.parse_args().keep
    print("Run | Rollouts | Candidates | Patterns | Store | Report | CPU time")
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [measure(name, Path(keep or scratch, name)) for name in RUNS]
    if max(sizes) >= LIMIT_MB:
        sys.exit(f"A report passed {LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
