"""What users can say about a file in no known format, and what they are asked."""

import json
import subprocess
import sys

import pytest
from recorded_runs import REQUEST, write
from tool_results import read_scores

from curricle.core.errors import InputError
from curricle.readers import limits
from curricle.readers.tasks import read_tasks
from curricle.readers.traces import read_traces


def by_ingest(path, options=None):
    return {trial.scenario: [trial.score] for trial in read_traces(path, **options or {})}


def cli(*words):
    return subprocess.run([sys.executable, "-m", "curricle", *words], capture_output=True, text=True, check=True).stdout


BOTH = pytest.mark.parametrize("read", [read_scores, by_ingest])


@BOTH
def test_score_columns_that_disagree_anywhere_are_asked_about(tmp_path, read):
    rows = [{"task": n, "success": True, "resolved": True, "result": "Paris" if n else "no"} for n in range(300)]
    assert len(read(write(tmp_path / "a.jsonl", rows))) == 300
    path = write(tmp_path / "a.jsonl", [*rows, {"task": "last", "success": True, "resolved": False}])
    with pytest.raises(InputError, match="'success' and 'resolved' disagree on 1 of its records"):
        read(path)
    assert read(path, {"columns": {"score": "resolved"}})["last"] == [0]


@BOTH
def test_a_graded_score_agrees_with_a_verdict_on_its_side(tmp_path, read):
    (tmp_path / "a.csv").write_text("task,passed,score\na,yes,0.8\nb,no,0.3\nc,no,\n")
    assert read(tmp_path / "a.csv") == {"a": [0.8], "b": [0.3], "c": [None]}


@BOTH
def test_an_unknown_document_is_refused_until_its_records_are_named(tmp_path, read):
    suites = [{"cases": [{"key": "a", "ok": 1}]}, {"cases": [{"key": "b", "ok": 0}]}]
    path = write(tmp_path / "a.json", {"version": 1, "report": {"suites": suites}})
    with pytest.raises(InputError, match=r"It has 'version', 'report'.*lists at 'report\.suites'"):
        read(path)
    with pytest.raises(InputError, match="no records at 'suites'"):
        read(path, {"records": "suites"})
    options = {"records": "report.suites.cases", "columns": {"task": "key", "score": "ok"}}
    assert read(path, options) == {"a": [1], "b": [0]}


@BOTH
def test_a_summary_is_not_taken_for_one_run(tmp_path, read):
    path = write(tmp_path / "a.json", {"id": "night", "success": True, "cases": [{"id": "a", "passed": False}]})
    with pytest.raises(InputError, match="lists at 'cases'"):
        read(path)


@BOTH
def test_records_by_task(tmp_path, read):
    runs = {"a": {"resolved": True, "checks": [{"passed": True}]}, "b": {"resolved": False}}
    assert read(write(tmp_path / "a.json", runs)) == {"a": [1], "b": [0]}
    assert read(write(tmp_path / "b.json", {"by": runs}), {"records": "by"}) == {"a": [1], "b": [0]}


@BOTH
def test_where(tmp_path, read):
    (tmp_path / "a.csv").write_text("task,Model,score\na,big,1\nb,small,0\nc,tiny,oops\n")
    assert read(tmp_path / "a.csv", {"where": {"model": ["Big", "small"]}}) == {"a": [1], "b": [0]}
    with pytest.raises(InputError, match="'model' is one of 'big', 'small', 'tiny'"):
        read(tmp_path / "a.csv", {"where": {"model": ["huge"]}})


def test_outputs_expected_values_and_exit_codes_are_kept(tmp_path):
    rows = [
        {"id": 1, "score": 0, "prediction": {"a": 1}, "answer": 2, "stderr": "Killed", "exit_code": 137},
        {"id": 2, "score": 0, "answer": "x", "expected": "y", "exit_code": 0},
    ]
    trials = read_traces(write(tmp_path / "a.jsonl", rows))
    assert [(t.output, t.expected, t.feedback) for t in trials] == [
        ({"a": 1}, 2, "Killed\nExit code 137."),
        ("x", "y", ""),
    ]


def test_traces_are_joined_by_name_by_folder_or_by_an_id_inside(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("task,score\n1,0\n1.5,0\nb,0\nc,0\nlost,0\n")
    write(tmp_path / "traces/1.jsonl", [REQUEST])
    (tmp_path / "traces/1.5.log").write_text("It crashed")
    write(tmp_path / "traces/b/config.json", {"seed": 1})
    write(tmp_path / "traces/b/trajectory.json", {"messages": [REQUEST]})
    write(tmp_path / "traces/rest.jsonl", [{"task_id": "c", "trace": "It looped"}])
    trials = list(read_traces(tmp_path / "a.csv", traces=[tmp_path / "traces"]))
    assert [trial.trace for trial in trials] == [[REQUEST], "It crashed", [REQUEST], "It looped", None]
    assert "1 of the 5 runs" in caplog.text and "'lost'" in caplog.text


def test_ingest_joins_a_report_to_a_folder_of_trajectories(tmp_path):
    report = write(tmp_path / "report.json", {"resolved_ids": ["a"], "unresolved_ids": ["b"]})
    write(tmp_path / "out/b/b.traj.json", {"messages": [REQUEST], "trajectory_format": "mini-swe-agent-1"})
    run = ["--run", str(tmp_path / "run")]
    tally = cli("patterns", "ingest", report, tmp_path / "out", *run, "--embedder", "text", "--json")
    assert json.loads(tally).items() >= {"passes": 1, "failures": 1, "unreadable": 0}.items()
    assert "Find my keys" in cli("export", "rollouts", *run)


@pytest.mark.parametrize("read", [read_scores, read_tasks])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "wrapped.json"])
def test_the_limit_on_rows_counts_only_records(tmp_path, monkeypatch, read, name):
    def save(count):
        rows = [{"id": n, "score": 1} for n in range(count)]
        if name == "a.csv":
            (tmp_path / name).write_text("Title\nid,score,note\n" + "".join(f'{n},1,"a\nb"\n\n' for n in range(count)))
        else:
            write(tmp_path / name, {"results": rows} if name == "wrapped.json" else rows)
        return tmp_path / name

    monkeypatch.setattr(limits, "ROWS", 3)
    assert len(read(save(3))) == 3
    with pytest.raises(InputError, match="limit of 3 rows"):
        read(save(4))
