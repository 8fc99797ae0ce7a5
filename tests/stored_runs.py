"""The calls that made the stored runs in tests/store, and what must hold of any run that has been carried on."""

import io
import json
import tarfile
from collections import Counter
from contextlib import chdir
from functools import cache
from pathlib import Path

import projects
import skills
from gepa.utils import MaxCandidateProposalsStopper
from skills import rows

STORED = Path(__file__).parent / "store"
BUDGET = 100
METHODS = {
    "default": {},
    "parallel": {"proposals": 3},
    "activesaddler": {"method": "activesaddler"},
    "order": {"order": "shuffled"},
    "preset": {"validation": "hajek"},
}


def new_agent():
    return skills.Agent(luck=0.1, duds=0.3, usd=0.02)


def search(name, folder, agent, budget=BUDGET, stoppers=(), **options):
    """The winner of the run called WAY-METHOD-ANYTHING, whose record is in `folder`/run."""
    way, method, *_ = name.split("-")
    shared = {"run_dir": folder / "run", "settings": skills.settings(**METHODS[method]), **options}
    if way == "gepa":
        return skills.on_gepa(agent, max_metric_calls=budget, stop_callbacks=list(stoppers), **shared).best_candidate
    if way == "ask":
        return skills.ask_and_tell(agent, 0.05, max_rollouts=budget, test=skills.TEST, **shared).best
    projects.curricle("run", project(folder), "--rollouts", budget)
    return {"prompt.md": (folder / "harness.best" / "prompt.md").read_text()}


def project(folder):
    tasks = {"file": "all.csv", "train": None, "validation": None, "test": None}
    config = projects.make_project(folder, 'harness = "harness"\nrun_dir = "run"', tasks=tasks)
    lines = [f"task-{n},Request {n},{projects.SKILLS[n % 4]}\n" for n in range(48)]
    (folder / "all.csv").write_text("id,input,skill\n" + "".join(lines))
    return config


def stop_after_two_patches():
    return [MaxCandidateProposalsStopper(2)]


def count(run, source):
    return rows(run, f"SELECT count(*) FROM {source}")[0][0]


def patches(run):
    return count(run, "journal WHERE kind = 'patch'")


def verdicts(run):
    """Of patches. A harness that was edited by hand has no batch."""
    return count(run, "events WHERE kind = 'verdict' AND NOT superseded AND json_array_length(data, '$.scenarios')")


def paid_for(run):
    """What a later sitting must leave as it is."""
    return {
        *rows(run, "SELECT id, slot, candidate, item, score, usd, feedback, output FROM rollouts"),
        *rows(run, "SELECT rowid, kind, value, usd FROM journal"),
        *rows(run, "SELECT * FROM events WHERE kind != 'waiting'"),
        *rows(run, "SELECT id, score, feedback FROM failures"),
        *rows(run, "SELECT * FROM edits"),
    }


def check_nothing_is_wasted(run):
    """For a deterministic agent, in a run that has ended with room for every patch to be judged."""
    scored = "FROM rollouts WHERE split != 'test' AND purpose != 'probe' AND score IS NOT NULL"
    observed = [json.loads(data) for (data,) in rows(run, "SELECT data FROM facts WHERE kind = 'Observed'")]
    slots = Counter(slot for fact in observed for slot in fact["slots"])
    assert slots == Counter(slot for (slot,) in rows(run, f"SELECT slot {scored}")), "a rollout is in no fact, or two"
    twice = rows(run, f"SELECT item {scored} AND purpose = 'patch' GROUP BY candidate, item, step HAVING count(*) > 1")
    assert not twice, "a patch was run on its batch twice"
    assert patches(run) == verdicts(run), "a patch that was paid for has no verdict"


def ingest(folder, tasks):
    folder.mkdir(exist_ok=True)
    results = [(task, *skills.Agent().attempt(skills.SEED, task)) for task in tasks]
    lines = [json.dumps({"id": task["id"], "score": score, "feedback": said}) for task, score, said in results]
    (folder / "results.jsonl").write_text("\n".join(lines))
    with chdir(folder):
        projects.curricle("patterns", "ingest", "results.jsonl", "--run", "run", "--embedder", "text")


def pack(root, winners, into):
    """Only each run's database, and none of the owner's names or times."""
    with tarfile.open(into / "runs.tar.xz", "w:xz") as archive:
        for path in sorted(root.glob("*/run/run.sqlite")):
            data = path.read_bytes()
            assert str(root).encode() not in data
            entry = tarfile.TarInfo(path.parents[1].name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    (into / "winners.json").write_text(json.dumps(winners, indent=2) + "\n")


@cache
def stored(version):
    with tarfile.open(STORED / f"format_{version}" / "runs.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def winners(version):
    return json.loads((STORED / f"format_{version}" / "winners.json").read_text())


def unpack(name, folder, version=1):
    (run := folder / "run").mkdir(parents=True)
    (run / "run.sqlite").write_bytes(stored(version)[name])
    return run
