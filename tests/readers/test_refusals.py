"""What is ambiguous, broken or past a limit gets a message that names the place and the cause."""

import gzip
import json
import os

import pytest
from tool_results import read_scores

from curricle.core.errors import InputError
from curricle.readers import limits
from curricle.readers.config import read_toml
from curricle.readers.scores import read_results, read_score_table
from curricle.readers.tasks import read_tasks
from curricle.readers.traces import read_traces


def traces(path, **options):
    return list(read_traces(path, **options))


EVERY_READER = pytest.mark.parametrize("read", [read_scores, read_score_table, read_tasks, traces, read_toml])


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_scores, "a.csv", "task,score\na,1\nb,85\n", "line 3: the score '85' is outside 0 to 1"),
        (read_scores, "a.csv", "task,score\na,-1\n", "line 2: .* outside 0 to 1"),
        (read_scores, "a.csv", "task,score\na,0,5\n", "line 2: .*decimals with a point"),
        (read_scores, "a.csv", "task,score\na,#DIV/0!\n", "line 2: '#DIV/0!' is not a score"),
        (read_scores, "a.csv", "task,score\n,1\n", "line 2: the task has no name"),
        (read_scores, "a.csv", "task,points\na,1\n", "no 'score' among 'task', 'points'"),
        (read_scores, "a.csv", "task,score,Score\na,1,0\n", "line 1: 2 columns"),
        (read_scores, "a.csv", "a,1\nb,0\n", "no 'score' among 'a', '1'"),
        (read_scores, "a.csv", "task,score\n", "no rows"),
        (read_scores, "a.csv", "candidate,task,score\nx,a,1\ny,a,0\n", "mixes the candidates 'x', 'y'"),
        (read_scores, "a.jsonl", '{"task": "a", "score": Infinity}', "line 1: 'inf' is not a score"),
        (read_scores, "a.jsonl", '{"task": "a", "score": 0,5}', "line 1: not valid JSON: .* column 26"),
        (read_scores, "a.json", '[\n{"task": "a", "score": 1},\n', "not valid JSON: .* line 3 column 1"),
        (read_score_table, "a.csv", "candidate,a\nx,1\ny,oops\n", "line 3: in column 'a'"),
        (read_score_table, "a.csv", "candidate,parent,a\nx#1,p,1\nx#2,q,1\n", "two parents"),
        (read_tasks, "a.csv", "id,text\n1,a\n1.0,b\n", "line 3: the id '1' is also at .*line 2"),
        (read_tasks, "a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quotation mark is not closed"),
        (read_tasks, "a.csv", "id,text,label\n1,a,x\n2,b\n", "line 3: the row has 2 cells"),
        (read_tasks, "a.txt", "Why is it so?\nHow so?\n", "line 1 does not look like a header"),
        (read_tasks, "a.jsonl", '{"text": "a"}\n7\n', "line 2: 7 is not a record"),
        (lambda path: read_tasks(path, input_column="ask"), "a.csv", "id,text\n1,a\n", "no 'ask' among 'id', 'text'"),
        (traces, "a.csv", "id,points\n1,0\n", "line 2: there is no 'score' among 'id', 'points'"),
        (traces, "a.jsonl", "", "no recorded runs"),
        (lambda path: traces(path, columns={"feedback": "whyy"}), "a.csv", "id,score,why\n1,0,x\n", "no column 'whyy'"),
        (lambda path: traces(path, columns={"scor": "x"}), "a.csv", "", "Did you mean 'score'"),
        (lambda path: traces(path, format="harbour"), "a.csv", "", "Did you mean 'harbor'"),
        (lambda path: traces(path, format="inspect"), "a.jsonl", '{"score": 1}', "not in the format 'inspect'"),
        (traces, "a.eval", "not a zip", "not a whole Inspect log"),
        (read_toml, "a.toml", "a = 1\nb = 1,400\n", "not valid TOML: .*line 2, column 6"),
        (read_toml, "a.toml", "a = " + "[" * 100_000, "not valid TOML"),
        (traces, "a.jsonl", "x\n" * 10_001 + '{"id": 1, "score": 0}', "No run could be read.*line 1"),
        (read_toml, "a.toml", "#" * (limits.CONFIG_SIZE + 1), "limit of 1 MB"),
        (read_tasks, "a.jsonl", '{"a":' * 101 + "1" + "}" * 101, "line 1: .*deeper than the limit of 100"),
        (traces, "a.json", "[" * 1_000_000, "not valid JSON"),
        (read_scores, "a.jsonl", '{"task": ' + "9" * 10_000 + "}", "line 1: .*digits"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_messages(tmp_path, read, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@EVERY_READER
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04\x14\0\xb5", "line 1: .*a spreadsheet as CSV"),
        ("task,score\na,1\n".encode("utf-16"), "line 1: .*byte 0xff in position 0.*Save it as UTF-8"),
        ("task,score,candidate\ncafé,1,a\n".encode("cp1252"), "line 2: .*byte 0xe9 in position.*Save it as UTF-8"),
    ],
    ids=["spreadsheet", "utf-16", "code page"],
)
def test_files_that_are_not_readable_text(tmp_path, read, data, message):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


@EVERY_READER
def test_paths_that_are_not_files(tmp_path, read):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("missing.csv", "No such file"), ("pipe", "a pipe"), ("data\train.csv", "forward slashes")]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@EVERY_READER
def test_a_huge_file_is_refused_by_its_size(tmp_path, read):
    with (tmp_path / "a.json").open("wb") as file:
        file.write(b"[" + b" " * 100_000)
        file.truncate(limits.FILE_SIZE + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a.json")


def test_the_limit_counts_unpacked_bytes(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"\n" * (limits.CONFIG_SIZE + 1)))
    with pytest.raises(InputError, match="larger than the limit"):
        read_toml(tmp_path / "a.gz")


def test_a_packed_file_that_was_cut_short(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(os.urandom(100).hex().encode())[:40])
    with pytest.raises(InputError, match=r"Cannot read .*ended before"):
        read_scores(tmp_path / "a.csv.gz")


def test_too_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 2)
    (tmp_path / "a.csv").write_text("task,score\na,1\nb,1\nc,1\n")
    with pytest.raises(InputError, match="limit of 2 rows"):
        read_scores(tmp_path / "a.csv")


def test_large_and_deep_records_within_the_limits_are_read(tmp_path):
    (tmp_path / "a.csv").write_text(f"id,text\n1,{'x' * 2_000_000}\n")
    (tmp_path / "a.jsonl").write_text('{"a":' * 100 + "1" + "}" * 100)
    assert len(read_tasks(tmp_path / "a.csv")[0].input) == 2_000_000
    assert len(read_tasks(tmp_path / "a.jsonl")) == 1


def test_a_tools_log_is_held_to_the_size_limit_for_scores(tmp_path, monkeypatch):
    path = tmp_path / "rows.jsonl"
    row = {"task_id": "a", "score": 1, "trace_id": "a.json", "metadata": {"scenario_id": "a", "has_exception": False}}
    path.write_text(f"{json.dumps(row)}\n" * 20)
    monkeypatch.setattr(limits, "FILE_SIZE", 1000)
    with pytest.raises(InputError, match="limit"):
        read_results(path, {})
