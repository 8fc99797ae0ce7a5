"""Whatever a file holds, a reader gives sound records or an InputError. FUZZ_EXAMPLES=5000 searches longer."""

import copy
import csv
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import recorded_runs as runs
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_results import lm_sample, promptfoo, read_scores, simulation

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.readers.config import read_toml
from curricle.readers.scores import read_score_table
from curricle.readers.tasks import read_tasks
from curricle.readers.traces import read_traces

fuzz = settings(deadline=None, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 200)))

CLEAN = [
    ("a.csv", b'Title\n\nid;task;score;feedback\n1;a;0,5;"x;\ny"\n2;b;pass;z\nTotal;;1,5;\n'),
    ("a.csv", "candidate,parent,a\nseed,,1\nc#1,seed,0\n".encode("utf-8-sig")),
    ("a.jsonl", b'{"id": 1, "task": "a", "score": 0}\n{"id": 2, "task": "b", "score": true}\n'),
    ("a.json", b'[\n {"task": "a",\n  "score": 0},\n {"task": "b", "score": 1}\n]'),
    ("a.toml", b'[a.b]\nc = 0.5\nd = true\ne = ["x", {f = 2020-01-01}]\n'),
    ("a.xml", b'<testsuite><testcase name="a"><failure message="x">E  y</failure></testcase></testsuite>'),
    ("a.csv", b"inputs.q,error,feedback.correct,feedback.b,example_id\nWhy,,1,0,e\n"),
    ("a.csv", b"q,example_a,pred_a,same\nWhy,1,2,False\n"),
    ("a.eval", runs.zstandard_zip([("samples/a.json", runs.inspect_sample(1, "C"))])),
]
FOLDERS = [
    {
        "output.jsonl": [runs.are_row("s")],
        "lite/s.json": runs.are_lite("s", [runs.REQUEST, runs.MODEL_DOWN]),
        "hf/t.json": runs.are_hf("t"),
    },
    {
        "result.json": runs.harbor_result("t", 0, "AgentTimeoutError", agent_result={"n_input_tokens": 1}),
        "agent/trajectory.json": runs.atif({}),
    },
    {"a.json": runs.inspect_log([runs.inspect_sample(1, "I", messages=[runs.ANSWER], attachments={})])},
    {"a.json": [runs.tau_run([("pay", {"a": 1}, "ok")], [("pay", {"a": 2})], reward_info={"info": {"outputs": {}}})]},
    {"a.jsonl": [{"id": 1, "candidate": "c", "task": "t", "reward": 0, "messages": [runs.REQUEST]}]},
    {"events.jsonl": runs.autosaddler_events(("train_after", "a", "task_failure", 0, {"trace": {"uri": "x.json"}}))},
    {"a.json": {"results": {"results": [promptfoo("Lima", 1)]}}},
    {
        "a.json": {
            "testCases": [{"name": "a", "turns": [], "success": False, "metricsData": [{"name": "m", "error": "x"}]}]
        }
    },
    {"a.jsonl": [lm_sample(0, metrics=["a", "b"], a=0, b=1, filter="x", filtered_resps=[[-1, True]])]},
    {
        "a.jsonl": [
            {"event_id": 0, "sample_id": "a", "type": kind, "data": {"choice": "N", "sampled": ["x"], "score": 0}}
            for kind in ("sampling", "metrics", "match")
        ]
    },
    {"a.json": {"simulations": [simulation("0", reward=0, action_checks=[{"action": {"name": "pay"}}])]}},
    {
        "a.json": {"resolved_ids": ["a"], "unresolved_ids": ["b"]},
        "b/report.json": {"b": {"resolved": False, "patch_successfully_applied": True}},
        "b.traj.json": {"info": {"exit_status": "Error"}, "messages": [runs.REQUEST], "trajectory_format": "1"},
    },
    {"pattern_registry.json": runs.autosaddler_registry()},
]
fragments = st.binary(max_size=6) | st.sampled_from([bytes([c]) for c in b"\"',;\t\n\r\\{}[]#=\0"] + [b"\xff\xfe"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["\0", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["role", "id", "value"]), inner),
    max_leaves=3,
)


def check_every_reader(path):
    def sound(score):
        return score is None or 0 <= score <= 1

    with suppress(InputError):
        for trial in read_traces(path):
            if isinstance(trial, Trial):
                assert trial.id and trial.scenario and sound(trial.score)
                assert all(isinstance(text, str) for text in (trial.input, trial.feedback, trial.candidate))
                json.dumps(vars(trial), allow_nan=False, ensure_ascii=False).encode()
    with suppress(InputError):
        assert all(task and all(map(sound, scores)) for task, scores in read_scores(path).items())
    with suppress(InputError):
        assert read_score_table(path).tasks
    with suppress(InputError):
        items = read_tasks(path)
        assert len({item.id for item in items}) == len(items) > 0
    with suppress(InputError):
        assert isinstance(read_toml(path), dict)


def slots(value):
    """Every (container, key) inside a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from slots(value[key])


@fuzz
@given(st.sampled_from(CLEAN), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 9), fragments), max_size=5))
def test_damaged_bytes(clean, edits):
    name, data = clean
    for at, cut, insert in edits:
        at %= len(data) + 1
        data = data[:at] + insert + data[at + (cut if cut < 8 else len(insert)) :]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        check_every_reader(Path(folder, name))


@fuzz
@given(st.sampled_from(FOLDERS), st.data())
def test_values_of_the_wrong_type(files, data):
    files = copy.deepcopy(files)
    for _ in range(data.draw(st.integers(1, 3))):
        places = [slot for value in files.values() for slot in slots(value)]
        container, key = places[data.draw(st.integers(0, len(places) - 1))]
        container[key] = data.draw(json_values)
    with tempfile.TemporaryDirectory() as folder:
        for path in [*(runs.write(Path(folder, name), value) for name, value in files.items()), Path(folder)]:
            check_every_reader(path)


@fuzz
@given(
    st.lists(st.text('ab é,;|\t"\n#`', min_size=1), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_what_a_csv_writer_wrote_is_read_back(texts, separator, encoding):
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "a.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(
                [("id", "text"), *enumerate(texts)]
            )
        assert [item.input for item in read_tasks(Path(folder, "a.csv"))] == texts
