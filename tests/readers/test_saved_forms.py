"""A file as people save it reads like the clean one, for every reader."""

import csv
import gzip
import io
import json

import pytest
from tool_results import read_scores

from curricle.readers.config import read_toml
from curricle.readers.scores import ScoreTable, read_score_table
from curricle.readers.tasks import read_tasks
from curricle.readers.traces import read_traces


def tasks(path):
    return [(item.id, item.input, item.category, item.data["answer"]) for item in read_tasks(path)]


def traces(path):
    return [(trial.id, trial.scenario, trial.score, trial.feedback) for trial in read_traces(path)]


TABLES = {
    "scores": (
        read_scores,
        [["task", "score"], ["café, noir", 0.5], [7, 1], ["b", 0], ["b", None]],
        {"café, noir": [0.5], "7": [1.0], "b": [0.0, None]},
    ),
    "tasks": (
        tasks,
        [
            ["id", "question", "answer", "category"],
            [1, 'Say "café"; twice,\nplease', "no", "a"],
            [2, "Why?", "so", "b"],
        ],
        [("1", 'Say "café"; twice,\nplease', "a", "no"), ("2", "Why?", "b", "so")],
    ),
    "traces": (
        traces,
        [["id", "scenario", "score", "feedback"], [1, 10, 0.25, "Café; wrong,\nagain"], [2, 11, 1, "Fine"]],
        [("1", "10", 0.25, "Café; wrong,\nagain"), ("2", "11", 1.0, "Fine")],
    ),
    "score table": (
        lambda path: read_score_table(path).scores,
        [["candidate", "parent", 1, 2], ["seed", None, 0, 0.5], ["é", "seed", 1, None]],
        {"seed": {"1": [0.0], "2": [0.5]}, "é": {"1": [1.0], "2": [None]}},
    ),
}
ENCODINGS = {
    "utf-8": str.encode,
    "marked": lambda text: text.encode("utf-8-sig"),
    "windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


def as_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def as_objects(rows):
    return [dict(zip(map(str, rows[0]), row, strict=True)) for row in rows[1:]]


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in as_objects(rows))


def decimal_commas(rows):
    return [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]


def shouting(rows):
    return [[f" {str(name).upper()} " for name in rows[0]], *rows[1:]]


LAYOUTS = {
    "semicolons.csv": lambda rows: as_csv(decimal_commas(rows), ";"),
    "quoted decimal commas.csv": lambda rows: as_csv(decimal_commas(rows)),
    "tabs.txt": lambda rows: as_csv(rows, "\t"),
    "bars.csv": lambda rows: as_csv(rows, "|"),
    "separator line.csv": lambda rows: "sep=;\n" + as_csv(rows, ";"),
    "all quoted.CSV": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "upper case.csv": lambda rows: as_csv(shouting(rows)),
    "blank rows.csv": lambda rows: as_csv([[], rows[0], [], rows[1], ["", "", ""], [" "], *rows[2:], [], []]),
    "title.csv": lambda rows: as_csv([["Last night"], [], *rows]),
    "title that is a column name.csv": lambda rows: as_csv([["Score", "", ""], *rows]),
    "title with commas.csv": lambda rows: "Results, March, final, really, truly\n" + as_csv(rows, ";"),
    "export details.csv": lambda rows: as_csv([["# Exported today"], ["Model", "small"], ["Task", "all"], *rows]),
    "fenced.csv": lambda rows: f"```csv\n{as_csv(rows)}```\n",
    "reversed.csv": lambda rows: as_csv([row[::-1] for row in rows]),
    "extra columns.csv": lambda rows: as_csv([["", *rows[0], "Notes", ""], *([3, *r, "seen", ""] for r in rows[1:])]),
    "joined.csv": lambda rows: as_csv(rows[:2]) + "\ufeff" + as_csv([rows[0], *rows[2:]]),
    "whole numbers with a point.csv": lambda rows: as_csv(
        [[float(c) if type(c) is int else c for c in r] for r in rows]
    ),
    "upper case.jsonl": lambda rows: as_lines(shouting(rows)),
    "blank lines.jsonl": lambda rows: "\n" + as_lines(rows).replace("\n", "\n  \n"),
    "lines misnamed.json": as_lines,
    "no suffix": as_lines,
    "array.json": lambda rows: json.dumps(as_objects(rows)),
    "indented.json": lambda rows: "\n".join(json.dumps(row, indent=2) for row in as_objects(rows)),
    "wrapped.json": lambda rows: json.dumps({"model": "small", "results": as_objects(rows)}, indent=1),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_encodings(tmp_path, kind, encoding, name):
    read, rows, expected = TABLES[kind]
    write = {"a.csv": as_csv, "a.jsonl": as_lines, "a.json": lambda r: json.dumps(as_objects(r), ensure_ascii=False)}
    (tmp_path / name).write_bytes(ENCODINGS[encoding](write[name](rows)))
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, kind, layout):
    read, rows, expected = TABLES[kind]
    (tmp_path / layout).write_bytes(LAYOUTS[layout](rows).encode())
    assert read(tmp_path / layout) == expected


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_configuration_encodings(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes(ENCODINGS[encoding]('[search]\nname = """café\nnoir"""\nFraction = 0.2\n'))
    assert read_toml(tmp_path / "a.toml") == {"search": {"name": "café\nnoir", "Fraction": 0.2}}


def test_a_packed_file(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"task,score\na,1\n"))
    assert read_scores(tmp_path / "a.csv.gz") == {"a": [1]}


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ('id,answer\n1,"    return x "\n', "    return x "),
        ('id,answer\n1," "\n', " "),
        ('id, answer\n1, " a, b\t" \n', " a, b\t"),
        ("id,answer\n1,    return x\n", "    return x"),
        ("id,answer\n1, x \n", "x"),
        ("id,    answer\n1,     x\n", "x"),
        ('id,answer\n1,"GET /\r\nHost: a"\n', "GET /\r\nHost: a"),
    ],
)
def test_a_cell_keeps_the_spaces_that_are_its_own(tmp_path, text, cell):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_tasks(tmp_path / "a.csv")[0].data["answer"] == cell


@pytest.mark.parametrize(
    ("cell", "score"),
    [("TRUE", 1), ("false", 0), ("Pass", 1), ("FAILED", 0), ("85 %", 0.85), (".5", 0.5), ("5E-1", 0.5), ("n/a", None)],
)
def test_spellings_of_a_score(tmp_path, cell, score):
    (tmp_path / "a.csv").write_text(f"Task ID,Passed\n7,{cell}\n")
    assert read_scores(tmp_path / "a.csv") == {"7": [score]}


def test_a_last_task_may_be_called_sum(tmp_path):
    (tmp_path / "a.csv").write_text("id,input,notes\nmax,1 2,Easy\nsum,1+2,\n")
    assert [item.id for item in read_tasks(tmp_path / "a.csv")] == ["max", "sum"]


def test_totals_are_neither_a_task_nor_a_failure(tmp_path):
    (tmp_path / "a.csv").write_text("id,input,score\n1,hello,0\nTotal,,0\n")
    assert [item.id for item in read_tasks(tmp_path / "a.csv")] == ["1"]
    assert [trial.id for trial in read_traces(tmp_path / "a.csv")] == ["1"]


def test_scores_as_one_object(tmp_path):
    (tmp_path / "a.json").write_text('{"a": true, "b": [0, null], "c": {"score": 0.5}}')
    assert read_scores(tmp_path / "a.json") == {"a": [1], "b": [0, None], "c": [0.5]}


def test_long_and_wide_score_tables_agree(tmp_path):
    (tmp_path / "wide.csv").write_text("candidate,parent,a\nseed#1,,0\nseed#2,,1\nchild,seed#1,1\n")
    (tmp_path / "long.csv").write_text("candidate,parent,task,score\nseed,,a,0\nseed,,a,1\nchild,seed,a,1\n")
    expected = ScoreTable(["a"], {"seed": None, "child": "seed"}, {"seed": {"a": [0, 1]}, "child": {"a": [1]}})
    assert read_score_table(tmp_path / "wide.csv") == read_score_table(tmp_path / "long.csv") == expected


@pytest.mark.parametrize(
    "text",
    [
        "question\nWell, why?\nSo, how?\n",
        'My tasks\n\nquestion\n"Well, why?"\n"So, how?"\n',
        'Tasks, March\ntext,intent\n"Well, why?",ask\n"So, how?",ask\n',
        'text\tintent\nWell, why?\t"ask" it\nSo, how?\task\n',
        'text, intent\n"Well, why?" , ask\n"So, how?", ask\n',
    ],
)
def test_commas_in_the_text_of_tasks(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert [item.input for item in read_tasks(tmp_path / "a.csv")] == ["Well, why?", "So, how?"]


def test_a_label_that_is_a_usual_column_name_is_not_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("utterance,intent\nis it late,question\ngo home,order\n")
    assert [item.data["intent"] for item in read_tasks(tmp_path / "a.csv")] == ["question", "order"]


def test_tasks_without_ids_keep_their_names_when_the_file_is_sorted(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nb,1\na,2\na,2\n")
    (tmp_path / "b.csv").write_text("Label,Text\n2,a\n2,a\n1,b\n")
    first, second = ({item.id: item.input for item in read_tasks(tmp_path / name)} for name in ("a.csv", "b.csv"))
    assert first == second
    assert len(first) == 3


def test_named_columns_win_and_json_values_keep_their_type(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "key": "k", "text": "no", "meta": {"ask": "yes"}, "examples": [{}]}')
    (item,) = read_tasks(tmp_path / "a.jsonl", id_column="KEY", input_column="meta.ask", category_column="text")
    assert (item.id, item.input, item.category, item.data["id"]) == ("k", "yes", "no", 1)
