"""Runs that earlier releases stored open whole, and carry on under whatever method is now the default."""

import json
import os

import pytest
import stored_runs as runs
from projects import curricle, lines_of
from skills import TRAIN, recorded, rows, tasks

from curricle.core.errors import StoreError
from curricle.curriculum.patches import candidate_id
from curricle.store import format_1
from curricle.store.database import Database

STORED = [(version, name) for version in (1, 2) for name in runs.stored(version)]
FINISHED = [(version, name) for version in (1, 2) for name in runs.winners(version) if name != "dspy"]
UNFINISHED = [one for one in STORED if one not in FINISHED and one[1].startswith(("ask", "gepa"))]


def sizes(run):
    return {name: runs.count(run, name) for (name,) in rows(run, "SELECT name FROM sqlite_master WHERE type = 'table'")}


def schema(database):
    return {tuple(row) for row in database.query("SELECT name, sql FROM sqlite_master")}


def readings(run, is_search=True):
    commands = [["patterns", "export"], ["patterns", "list", "--json"]]
    commands += [["status", "--json"], ["export", "rollouts", "--traces"], ["export", "decisions"]] * is_search
    return [curricle(*command, "--run", run) for command in commands]


@pytest.mark.parametrize(("version", "name"), STORED)
def test_it_reads_the_same_before_and_after_its_upgrade_and_loses_nothing(version, name, tmp_path):
    run, kind = runs.unpack(name, tmp_path, version), "ingest" if name == "ingest" else "search"
    before, paid = sizes(run), runs.paid_for(run)
    (run / "run.sqlite").chmod(0o444)
    run.chmod(0o555)
    read = readings(run, kind == "search")
    assert os.listdir(run) == ["run.sqlite"] and (run / "run.sqlite").read_bytes() == runs.stored(version)[name]
    assert len(json.loads(read[0])["failures"]) == before["failures"] > 0
    assert kind == "ingest" or len(read[3].splitlines()) == before["rollouts"]
    run.chmod(0o755)
    (run / "run.sqlite").chmod(0o644)
    with Database.write(run, kind) as stored, Database.write(None, kind) as fresh:
        assert schema(stored) == schema(fresh), "a change of tables needs a new format version and a migration"
    assert runs.paid_for(run) == paid and readings(run, kind == "search")[:2] == read[:2]
    assert readings(run, kind == "search")[3:] == read[3:]
    assert all(sizes(run)[table] == size for table, size in before.items() if table != "meta")


@pytest.mark.parametrize(("version", "name"), FINISHED)
def test_a_finished_run_keeps_its_winner_for_nothing_and_goes_on_with_a_raised_budget(version, name, tmp_path):
    run, agent = runs.unpack(name, tmp_path, version), runs.new_agent()
    paid, spent = runs.paid_for(run), recorded(run)
    for _ in range(2):
        assert runs.search(name, tmp_path, agent) == runs.winners(version)[name]
    assert not agent.batches and not agent.datasets and not lines_of(tmp_path / "calls.log")
    assert json.loads(curricle("status", "--run", run, "--json"))["state"] == "finished"
    runs.search(name, tmp_path, agent, budget=2 * runs.BUDGET)
    assert paid <= runs.paid_for(run) and spent < recorded(run) <= 2 * runs.BUDGET
    runs.check_nothing_is_wasted(run)


@pytest.mark.parametrize(("version", "name"), UNFINISHED)
def test_a_run_that_was_killed_or_stopped_carries_on_and_pays_for_nothing_twice(version, name, tmp_path):
    run, agent = runs.unpack(name, tmp_path, version), runs.new_agent()
    paid, rollouts, patches = runs.paid_for(run), runs.count(run, "rollouts"), runs.patches(run)
    runs.search(name, tmp_path, agent)
    assert paid <= runs.paid_for(run) and recorded(run) <= runs.BUDGET
    assert agent.rollouts == runs.count(run, "rollouts") - rollouts > 0
    assert len(agent.datasets) == runs.patches(run) - patches
    runs.check_nothing_is_wasted(run)
    failed = "rollouts WHERE split = 'train' AND score = 0 AND purpose != 'probe'"
    assert not runs.count(run, f"{failed} AND slot NOT IN (SELECT id FROM failures)")
    assert json.loads(readings(run)[2])["state"] == "finished"


def test_a_brief_that_was_left_open_at_the_shell_is_answered(tmp_path):
    run, config = runs.unpack("shell-default-open-brief", tmp_path, 2), runs.project(tmp_path)
    paid = runs.paid_for(run)
    curricle("ask", config)
    assert runs.paid_for(run) == paid
    (run / "ask" / "harness" / "prompt.md").write_text("Mind dates, paging, units and quoting.")
    assert json.loads(curricle("tell", config, "--json"))["accepted"]
    assert "gain  +" in curricle("run", config, "--require-gain")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_refused_resume_leaves_the_file_as_it_was(version, tmp_path):
    run, config = runs.unpack("project-default", tmp_path, min(version, 2)), runs.project(tmp_path)
    if version == 3:
        curricle("run", config, "--rollouts", runs.BUDGET)
    before = (run / "run.sqlite").read_bytes()
    for path, old, new in (
        (config, "[search]", "[search]\nseed = 5"),
        (tmp_path / "all.csv", "Request 7,", "Request seven,"),
        (tmp_path / "harness" / "prompt.md", "task", "job"),
    ):
        path.write_text((text := path.read_text()).replace(old, new))
        assert "changed since this run began" in curricle("run", config, refused=True)
        assert (run / "run.sqlite").read_bytes() == before
        path.write_text(text)


def test_a_stopper_that_has_fired_keeps_the_winner_for_nothing(tmp_path):
    run, agent = runs.unpack(name := "gepa-default-stopped", tmp_path), runs.new_agent()
    [(best,)] = rows(run, "SELECT json_extract(data, '$.best') FROM events WHERE kind = 'finished'")
    assert candidate_id(runs.search(name, tmp_path, agent, stoppers=runs.stop_after_two_patches())) == best
    assert not agent.batches and not agent.datasets


def test_a_step_killed_before_its_patch_asks_again_about_its_recorded_batch(tmp_path):
    run, agent = runs.unpack(name := "ask-activesaddler-before-patch", tmp_path), runs.new_agent()
    [(step, data)] = rows(run, "SELECT step, data FROM events WHERE kind = 'step' ORDER BY id DESC LIMIT 1")
    reruns = runs.count(run, source := f"rollouts WHERE step = {step} AND purpose IN ('draw', 'pull')")
    runs.search(name, tmp_path, agent)
    assert [item.id for item in agent.datasets[0].scenarios] == json.loads(data)["scenarios"]
    assert runs.count(run, source) == reruns


def test_dspys_run_keeps_its_winner_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    pytest.importorskip("dspy")
    monkeypatch.syspath_prepend(runs.STORED.parent / "integrations" / "dspy")
    import help_desk
    from scripted_server import ScriptedServer

    run = runs.unpack("dspy", tmp_path)
    with ScriptedServer(help_desk.model) as server:
        program = help_desk.optimize(server.url, log_dir=str(run), max_metric_calls=50)
        assert program.route.signature.instructions == runs.winners(1)["dspy"] and not server.requests
        assert len(help_desk.learnt(help_desk.optimize(server.url, log_dir=str(run)))) == len(help_desk.QUEUES)
    runs.check_nothing_is_wasted(run)


def test_an_ingest_skips_what_it_has_and_files_new_failures_under_its_patterns(tmp_path):
    run = runs.unpack("ingest", tmp_path)
    before = json.loads(readings(run, False)[0])
    runs.ingest(tmp_path, [*TRAIN, *tasks("later", 6)])
    after = json.loads(readings(run, False)[0])
    assert len(after["failures"]) == len(before["failures"]) + 5
    assert {one["id"] for one in after["patterns"]} == {one["id"] for one in before["patterns"]}


def test_an_edit_of_an_old_run_is_kept_and_its_report_is_written(tmp_path):
    run = runs.unpack("ask-default", tmp_path)
    other = next(one for one in json.loads(readings(run)[1]) if one["label"] != "Renamed by hand")
    curricle("patterns", "rename", other["id"], "Renamed again", "--run", run)
    assert rows(run, "PRAGMA user_version") == [(1,)]
    for _ in range(2):
        curricle("report", "--run", run, "--output", tmp_path / "report.html")
        assert all(label in (tmp_path / "report.html").read_text() for label in ("Renamed by hand", "Renamed again"))
        runs.search("ask-default", tmp_path, runs.new_agent())


def test_an_upgrade_that_fails_at_its_end_leaves_format_1_whole(tmp_path, monkeypatch):
    def upgrade_until_the_disk_is_full(connection):
        upgrade(connection)
        if connection.execute("PRAGMA database_list").fetchone()["file"]:  # Not the copy that is checked first.
            connection.execute("PRAGMA max_page_count = 1")
            connection.execute("INSERT INTO meta VALUES ('large', ?)", ["x" * 100_000])

    def dump():
        return [rows(run, sql) for sql in ("PRAGMA user_version", "PRAGMA journal_mode", "SELECT * FROM journal")]

    run, upgrade = runs.unpack(name := "gepa-parallel-in-checks", tmp_path), format_1.upgrade
    before = dump(), sizes(run), runs.paid_for(run)
    with monkeypatch.context() as patched, pytest.raises(StoreError, match="the disk may be full"):
        patched.setattr(format_1, "upgrade", upgrade_until_the_disk_is_full)
        runs.search(name, tmp_path, runs.new_agent())
    with pytest.raises(StoreError, match="holds an optimization run"):
        Database.write(run, "ingest")
    assert (dump(), sizes(run), runs.paid_for(run)) == before
    runs.search(name, tmp_path, runs.new_agent())
    runs.check_nothing_is_wasted(run)
