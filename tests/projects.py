"""A small project for tests of the command line: a task passes once the harness names its skill."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from typer.testing import CliRunner

from curricle.cli.main import build_app
from curricle.core.errors import CurricleError

SKILLS = ("dates", "paging", "units", "quoting")

ROLLOUT = """
import json

def run(harness, task):
    with open("calls.log", "a") as log:
        log.write(json.dumps([task["id"], harness]) + "\\n")
    if task["skill"] in "".join(harness.values()):
        return {"score": 1, "feedback": "Passed."}
    return {"score": 0, "feedback": f"The agent mishandled {task['skill']}."}
"""
PATCH = """
def propose(harness, brief):
    with open("patches.log", "a") as log:
        log.write(" ".join(example["id"] for example in brief["examples"]) + "\\n")
    failed = [example["task"]["skill"] for example in brief["examples"] if example["score"] < 1]
    return {"prompt.md": harness["prompt.md"] + f"Mind {failed[0]}.\\n"} if failed else None
"""
TABLES = {
    "tasks": {"train": "train.csv", "validation": "validation.csv", "test": "test.csv"},
    "rollout": {"function": "rollout.py:run", "concurrency": 1},
    "patch": {"function": "patch.py:propose"},
    "budget": {"rollouts": 150},
    "search": {"embedder": "text", "outage_wait": 0},
}


def make_project(folder, top='harness = "harness"', tail="", **changes):
    """Each keyword updates one table of the config, in which None removes a key. Returns the config's path."""
    (folder / "harness").mkdir(parents=True, exist_ok=True)
    files = {"harness/prompt.md": "Do the task. Mind dates.\n", "rollout.py": ROLLOUT, "patch.py": PATCH}
    for split, size in (("train", 24), ("validation", 12), ("test", 20)):
        rows = [f"{split}-{n},Request {n} of {split},{SKILLS[n % len(SKILLS)]}\n" for n in range(size)]
        files[f"{split}.csv"] = "id,input,skill\n" + "".join(rows)
    for name, text in files.items():
        if not (folder / name).exists():
            (folder / name).write_text(text)
    lines = [top]
    for name in {**TABLES, **changes}:
        table = {**TABLES.get(name, {}), **changes.get(name, {})}
        lines += [f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in table.items() if value is not None)]
    (folder / "curricle.toml").write_text("\n".join([*lines, tail]))
    return folder / "curricle.toml"


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(member)}" for key, member in value.items()) + "}"
    return json.dumps(value)


def curricle(*arguments, refused=False):
    """Runs a command in this process. Returns its output, or with `refused` the message that it ended with."""
    result = CliRunner().invoke(build_app(), [str(argument) for argument in arguments])
    if refused and isinstance(result.exception, CurricleError):
        return str(result.exception)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert result.exit_code == 0 and not refused, result.output
    return result.stdout


def start(*arguments, **options):
    command = [sys.executable, "-m", "curricle", *map(str, arguments)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, **options
    )


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def query(run_dir, sql):
    with closing(sqlite3.connect(run_dir / "run.sqlite")) as connection:
        return connection.execute(sql).fetchall()


def decisions(run_dir):
    kinds = "'step', 'verdict', 'finished'"
    return query(run_dir, f"SELECT step, kind, data FROM events WHERE NOT superseded AND kind IN ({kinds}) ORDER BY id")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def is_running(pid):
    """A process that has ended but was never reaped, as happens in containers, is not running."""
    try:
        os.kill(pid, 0)
        return not Path("/proc").exists() or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
