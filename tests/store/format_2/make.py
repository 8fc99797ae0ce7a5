"""Made runs.tar.xz, beside this file, with release f4a2b06. It stays as it is: a later format gets its own folder.

Run it in a checkout from before 0.2.0, where the tests' helpers use that release's module names:
PYTHONPATH=SECOND_RELEASE/src:tests python tests/store/format_2/make.py
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import skills
import stored_runs as runs
from projects import curricle

from curricle.store.database import FORMAT_VERSION

# Whether to kill the run at a paid call, given the patches that still lack a verdict.
KILLS = {
    "ask-default-open-brief": lambda run, what, unjudged: what == "patch" and runs.verdicts(run) > 1,
    "ask-default-after-patch": lambda run, what, unjudged: unjudged and runs.verdicts(run),
    "gepa-default-in-checks": lambda run, what, unjudged: runs.count(run, "rollouts WHERE purpose = 'patch'") > 5,
    "gepa-parallel-in-checks": lambda run, what, unjudged: unjudged > 1 and runs.verdicts(run),
    "ask-activesaddler-open-brief": lambda run, what, unjudged: what == "patch" and runs.verdicts(run),
    "ask-default-in-test": lambda run, what, unjudged: runs.count(run, "rollouts WHERE split = 'test'") > 14,
}


def kill(name, folder, is_there):
    def paying_for(what):
        run = folder / "run"
        if is_there(run, what, runs.patches(run) - runs.verdicts(run)):
            raise skills.Killed

    agent = runs.new_agent()
    agent.paying_for = paying_for
    with suppress(skills.Killed):
        runs.search(name, folder, agent, chunk_size=1)
        raise AssertionError(f"{name} was never killed.")


assert FORMAT_VERSION == 2
with tempfile.TemporaryDirectory() as temporary:
    root, names = Path(temporary), ("ask-default", "gepa-activesaddler", "project-default")
    for name, is_there in KILLS.items():
        kill(name, root / name, is_there)
    curricle("ask", runs.project(root / "shell-default-open-brief"))
    runs.pack(root, {name: runs.search(name, root / name, runs.new_agent()) for name in names}, Path(__file__).parent)
