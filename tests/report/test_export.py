import csv
import io
import json
import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import curricle, query, start
from report_runs import ingest, status

from curricle.report.export import as_csv


def exported(folder, *arguments):
    lines = curricle("export", *arguments, "--run", folder).splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def read_csv(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


def test_every_rollout_is_exported_once(finished, monkeypatch):
    folder, result = finished
    monkeypatch.setattr("curricle.store.summaries._PAGE", 7)
    rows = exported(folder, "rollouts")
    columns = ("id", "candidate", "item", "score", "feedback")
    assert [tuple(row[name] for name in columns) for row in rows] == query(
        folder, f"SELECT {', '.join(columns)} FROM rollouts"
    )
    assert len(rows) == result.rollouts + result.test.rollouts
    assert all(bool(row["patterns"]) == (row["split"] == "train" and row["score"] == 0) for row in rows)
    assert "trace" not in rows[0]
    assert exported(folder, "rollouts", "--traces")[0]["trace"][1] == {"role": "assistant", "content": "I tried."}


def test_decisions_include_peoples_edits(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    pattern = status(folder)["patterns"][0]["id"]
    curricle("patterns", "rename", pattern, "Quotes", "--run", folder)
    rows = exported(folder, "decisions")
    assert sum(row["accepted"] is True for row in rows) == finished[1].accepted
    pulls = [row for row in rows if row["action"] == "pull"]
    assert pulls
    assert all(row["reason"] and row["pattern"] in {arm["id"] for arm in row["details"]["arms"]} for row in pulls)
    ending, test, edit = rows[-3:]
    assert (ending["kind"], ending["candidate"]) == ("finished", finished[1].best_id)
    assert (test["rollouts"], test["details"]["rollouts"]) == (finished[1].rollouts, 80)
    assert (edit["action"], edit["pattern"], edit["details"]["label"]) == ("rename", pattern, "Quotes")


@pytest.mark.parametrize("what", ["rollouts", "decisions"])
def test_csv_has_the_same_rows_and_opens_as_utf8_in_excel(planted, tmp_path, what):
    curricle("export", what, "--run", planted, "--output", tmp_path / "OUT.CSV")
    written = (tmp_path / "OUT.CSV").read_bytes()
    header, *rows = read_csv(written.decode("utf-8-sig"))
    expected = exported(planted, what)
    assert written.startswith(b"\xef\xbb\xbf")
    assert header == list(expected[0])
    assert [row[header.index("step")] for row in rows] == [str(row["step"]) for row in expected]
    assert "é中".encode() in written
    assert b"\x1b" not in written


def test_an_ingest_exports_its_runs_and_its_formulas_are_defused(tmp_path):
    ingest(tmp_path / "run", candidate="=SUM(A1:A9)")
    rows = exported(tmp_path / "run", "rollouts")
    assert Counter((row["outcome"], len(row["patterns"])) for row in rows) == {("passed", 0): 10, ("failed", 1): 10}
    assert {row["candidate"] for row in rows} == {"=SUM(A1:A9)"}
    header, *cells = read_csv(curricle("export", "rollouts", "--run", tmp_path / "run", "--format", "csv"))
    assert {row[header.index("candidate")] for row in cells} == {"'=SUM(A1:A9)"}
    assert exported(tmp_path / "run", "decisions") == []


@settings(deadline=None, max_examples=500)
@given(st.text('=+-@\uff1d ;,\t\r\n"a', max_size=8), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(text, separator):
    table = "".join(as_csv([{"one": "a", "two": text, "three": "a"}], ["one", "two", "three"]))
    for row in read_csv(table, delimiter=separator):
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@", "\uff1d")) for cell in row)


def test_numbers_and_ordinary_text_are_left_alone_and_long_cells_fit_excel():
    row = {"gain": -0.25, "text": 'a = b, "c"\nd', "none": None, "long": "😀" * 40_000}
    gain, text, none, long = read_csv("".join(as_csv([row], list(row))))[1]
    assert (gain, text, none) == ("-0.25", row["text"], "")
    assert 30_000 < len(long.encode("utf-16-le")) / 2 <= 32_767


def test_unclear_requests_are_refused(finished, tmp_path):
    run = ("--run", finished[0])
    assert ".csv" in curricle("export", "rollouts", *run, "--output", tmp_path / "out.xlsx", refused=True)
    assert "no traces" in curricle("export", "decisions", *run, "--traces", refused=True)


def test_a_reader_that_leaves_early_is_no_error(finished):
    with start("export", "rollouts", "--traces", "--run", finished[0]) as process:
        assert json.loads(process.stdout.readline())["id"] == 1
        process.stdout.close()
        assert process.stderr.read() == ""
