"""Made runs.tar.xz, beside this file, with the first release. It stays as it is: a later format gets its own folder.

Run it in a checkout from before 0.2.0, where the tests' helpers use that release's module names:
PYTHONPATH=FIRST_RELEASE/src:tests:tests/integrations/dspy python tests/store/format_1/make.py
"""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import help_desk
import skills
import stored_runs as runs
from projects import curricle
from scripted_server import ScriptedServer

from curricle.store.database import FORMAT_VERSION

UNFILED = "split = 'train' AND score = 0 AND slot NOT IN (SELECT id FROM failures)"
UNJUDGED = "rollouts WHERE candidate IN (SELECT id FROM candidates WHERE step = (SELECT max(step) FROM events))"


def kill(name, folder, is_there):
    """At the first paid call at which `is_there` holds: after a verdict, but for a draw."""

    def paying_for(what):
        run = folder / "run"
        if (runs.verdicts(run) or is_there is drawing) and is_there(run, what, runs.patches(run) - runs.verdicts(run)):
            raise skills.Killed

    agent = runs.new_agent()
    agent.paying_for = paying_for
    with suppress(skills.Killed):
        runs.search(name, folder, agent, chunk_size=1)
        raise AssertionError(f"{name} was never killed.")


def drawing(run, what, unjudged):
    return runs.count(run, "failures") and runs.count(run, f"rollouts WHERE {UNFILED}")


KILLS = {
    "ask-default-drawing": drawing,
    "ask-default-before-patch": lambda run, what, unjudged: what == "patch",
    "ask-default-after-patch": lambda run, what, unjudged: unjudged,
    "gepa-default-in-batch": lambda run, what, unjudged: unjudged and runs.count(run, UNJUDGED),
    "gepa-default-in-checks": lambda run, what, unjudged: unjudged and runs.count(run, UNJUDGED) > 3,
    "gepa-parallel-in-checks": lambda run, what, unjudged: unjudged > 1 and runs.count(run, UNJUDGED),
    "ask-activesaddler-before-patch": lambda run, what, unjudged: what == "patch",
    "ask-activesaddler-in-checks": lambda run, what, unjudged: unjudged and runs.count(run, UNJUDGED) > 3,
}

assert FORMAT_VERSION == 1
with tempfile.TemporaryDirectory() as temporary:
    root, winners = Path(temporary), {}
    for name, is_there in KILLS.items():
        kill(name, root / name, is_there)
    for name in ("gepa-default", "ask-activesaddler", "gepa-order", "project-default"):
        winners[name] = runs.search(name, root / name, runs.new_agent())
    runs.search(name := "gepa-default-stopped", root / name, runs.new_agent(), stoppers=runs.stop_after_two_patches())

    # Two sittings, with an outage in the first and people's edits between them.
    folder, agent = root / "ask-default", skills.failing(runs.new_agent(), ConnectionError, [4], ["rollouts"])
    runs.search("ask-default", folder, agent, 50)
    pattern = json.loads(curricle("patterns", "list", "--run", folder / "run", "--json"))[0]["id"]
    curricle("patterns", "rename", pattern, "Renamed by hand", "--run", folder / "run")
    axes = ["--severity", 1, "--fixability", 1, "--breadth", 0.5, "--side-effect", 0]
    curricle("patterns", "rate", pattern, "--run", folder / "run", *axes)
    winners["ask-default"] = runs.search("ask-default", folder, agent)

    with ScriptedServer(help_desk.model) as server:
        program = help_desk.optimize(server.url, log_dir=str(root / "dspy" / "run"), max_metric_calls=50)
        winners["dspy"] = program.route.signature.instructions

    runs.ingest(root / "ingest", skills.TRAIN)
    runs.pack(root, winners, Path(__file__).parent)
