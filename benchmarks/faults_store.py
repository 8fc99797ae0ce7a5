"""The campaign's faults in a run's process and its file. Each raises if a promise is broken, and returns counts."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import time
from collections import Counter
from functools import partial

import projects
import skills

import curricle
from curricle.core.errors import StoreError

METHODS = [{}, {}, {}, {"proposals": 3}, {"method": "activesaddler"}, {"order": "shuffled", "validation": "hajek"}]
READERS = [["status"], ["patterns", "list"], ["patterns", "export"], ["export", "rollouts"], ["export", "decisions"]]
CHUNK = 16
REFUSED, INTERRUPTED = 3, 130


class Problem:
    """A search drawn at random, run through one of the three ways in. It logs what it pays for in its folder."""

    def __init__(self, chance, ways=("gepa",) * 5 + ("ask/tell",) * 4 + ("command line",)):
        self.way, self.budget = chance.choice(ways), chance.randint(60, 160)
        self.settings = {**chance.choice(METHODS), "seed": chance.randrange(1000)}

    def run(self, folder):
        folder.mkdir(exist_ok=True)
        if self.way == "command line":
            tables = {"budget": {"rollouts": self.budget}, "search": self.settings, "rollout": {"concurrency": 2}}
            projects.curricle("run", projects.make_project(folder, 'harness = "harness"\nrun_dir = "run"', **tables))
            return (folder / "harness.best" / "prompt.md").read_text()
        agent, shared = _Logging(folder), {"run_dir": folder / "run", "settings": skills.settings(**self.settings)}
        if self.way == "gepa":
            return skills.on_gepa(agent, max_metric_calls=self.budget, **shared).best_candidate
        return skills.ask_and_tell(agent, max_rollouts=self.budget, test=skills.TEST, **shared).best

    def start(self, folder, largest_file=None):
        process = multiprocessing.get_context("fork").Process(target=self._as_child, args=(folder, largest_file))
        process.start()
        return process

    def _as_child(self, folder, largest_file):
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
                if largest_file:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
                self.run(folder)
            except StoreError as error:
                os._exit(REFUSED if "disk may be full" in str(error) else 1)
        except KeyboardInterrupt:
            os._exit(INTERRUPTED)
        except AssertionError as error:  # The command line's own way of ending after Ctrl-C.
            os._exit(INTERRUPTED if "Interrupted" in str(error) or "Abort" in str(error) else 1)
        os._exit(0)


class _Logging(skills.Agent):
    def __init__(self, folder):
        super().__init__(luck=0.15, duds=0.3)
        self.folder = folder

    def attempt(self, harness, task):
        self._note("calls.log")
        return super().attempt(harness, task)

    def edit(self, *arguments):
        self._note("patches.log")
        return super().edit(*arguments)

    def _note(self, name):
        with (self.folder / name).open("a") as log:
            log.write("paid\n")


def paid(folder):
    return Counter({what: len(projects.lines_of(folder / f"{what}.log")) for what in ("calls", "patches")})


def on_record(folder):
    """Read from a copy, so that the resume meets the files just as the fault left them."""
    if not (folder / "run" / "run.sqlite").exists():
        return set()
    shutil.rmtree(copy := folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "run", copy)
    if not skills.rows(copy, "SELECT 1 FROM sqlite_master"):
        return set()
    return {row for table in ("rollouts", "journal") for row in skills.rows(copy, f"SELECT * FROM {table}")}


def registry(folder):
    return json.loads(projects.curricle("patterns", "export", "--run", folder / "run"))


def check_resume(problem, folder, winner, kept, faults):
    """Finish the run in `folder`/broken, and hold it against the one in `folder`/whole."""
    whole, broken = folder / "whole", folder / "broken"
    assert problem.run(broken) == winner, "another winner"
    assert skills.account(broken / "run") == skills.account(whole / "run"), "other decisions"
    assert registry(broken) == registry(whole), "other patterns"
    assert kept <= on_record(broken), "something recorded was lost"
    assert skills.recorded(broken / "run") == skills.recorded(whole / "run") <= problem.budget, "budget passed"
    again = paid(broken) - paid(whole)
    assert again["calls"] <= CHUNK * faults, "more rollouts repeated than were in flight"
    assert again["patches"] <= problem.settings.get("proposals", 1) * faults, (
        "more patches repeated than were in flight"
    )
    return {"rollouts in flight": again["calls"], "patches in flight": again["patches"]}


def _signalled(number, folder, chance):
    problem, broken = Problem(chance), folder / "broken"
    began, winner = time.monotonic(), problem.run(folder / "whole")
    lasts, wanted, landed, kept = time.monotonic() - began, chance.randint(1, 3), 0, set()
    while landed < wanted:
        process = problem.start(broken)
        process.join(chance.uniform(0.02, 1) * lasts)
        if process.is_alive():
            os.kill(process.pid, number)
        process.join()
        assert process.exitcode in (0, -number, INTERRUPTED), f"the run ended with {process.exitcode}"
        if process.exitcode:
            landed += 1
            kept |= on_record(broken)
        elif landed:
            break
        else:  # It finished first, which proves nothing.
            shutil.rmtree(broken)
            lasts *= 0.7
    return {"signals": landed, f"by {problem.way}": 1, **check_resume(problem, folder, winner, kept, landed)}


kill, interrupt = partial(_signalled, signal.SIGKILL), partial(_signalled, signal.SIGINT)


def full_disk(folder, chance):
    """The kernel refuses to let a file grow past a size, which to SQLite is a write that fails."""
    problem = Problem(chance, ("gepa", "ask/tell"))
    winner = problem.run(folder / "whole")
    process = problem.start(folder / "broken", largest_file=chance.randrange(5_000, 700_000))
    process.join()
    assert process.exitcode == REFUSED, f"the run ended with {process.exitcode}"
    return check_resume(problem, folder, winner, on_record(folder / "broken"), 1)


def damage(folder, chance):
    problem, broken = Problem(chance, ("gepa", "ask/tell")), folder / "broken"
    winner, path = problem.run(broken), broken / "run" / "run.sqlite"
    before, decisions, data = paid(broken), skills.account(path.parent), bytearray(path.read_bytes())
    at = chance.randrange(1, len(data))
    match how := chance.choice(["cut short", "page zeroed", "sector overwritten"]):
        case "cut short":
            del data[at:]
        case "page zeroed":
            data[at // 4096 * 4096 : at // 4096 * 4096 + 4096] = bytes(4096)
        case _:
            data[at // 512 * 512 : at // 512 * 512 + 512] = chance.randbytes(512)
    path.write_bytes(data)
    for reader in READERS:
        try:
            projects.curricle(*reader, "--run", path.parent)
        except curricle.CurricleError as error:
            assert "damaged" in str(error), error
    try:
        assert problem.run(broken) == winner and skills.account(path.parent) == decisions, f"{how}, unnoticed"
        outcome = "same result"
    except StoreError as error:
        assert "damaged" in str(error) and path.read_bytes() == data, error
        outcome = "refused"
    assert paid(broken) == before, "money was spent on a damaged run"
    return {outcome: 1}


def readers(folder, chance):
    """Every reading command, again and again, while sittings open the run, write it and close it."""
    problem, run, reads, latest = Problem(chance, ("gepa", "ask/tell")), folder / "broken" / "run", 0, 0
    for problem.budget in range(60, 200, 30):
        winner, process = problem.run(folder / "whole"), problem.start(folder / "broken")
        while process.is_alive():
            reader = chance.choice([*READERS * 4, ["report", "--output", folder / "report.html"]])
            try:
                said = projects.curricle(*reader, "--run", run)
            except StoreError as error:
                assert not reads and ("no run" in str(error) or "nothing yet" in str(error)), error
                continue
            reads += 1
            if reader == ["export", "rollouts"]:
                earlier, latest = latest, len(said.splitlines())
                assert latest >= earlier, "a reader saw the run go backwards"
        assert process.exitcode == 0, f"the writer ended with {process.exitcode}"
    check_resume(problem, folder, winner, set(), 0)
    assert reads
    return {"reads": reads}
