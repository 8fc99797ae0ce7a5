import json

import pytest
from recorded_runs import are_row, harbor_result, inspect_log, inspect_sample, tau_run, write

from curricle.core.errors import InputError
from curricle.core.records import Trial, Unreadable
from curricle.readers import limits
from curricle.readers.traces import read_traces


def read(path, **options):
    records = list(read_traces(path, **options))
    return [r for r in records if isinstance(r, Trial)], [r for r in records if isinstance(r, Unreadable)]


def row(name):
    return json.dumps({"id": name, "score": 0})


@pytest.mark.parametrize(
    "bad",
    [
        b'{"id": "b", "score": 0',
        b"not json",
        b"[1, 2]",
        b'{"id": "b"}',
        b'{"id": "b", "score": 7}',
        b'{"id": ["b"], "score": 0}',
        b'{"id": "\xff\xfe\xfd\xfc", "score": 0}',
        b"[" * 50_000,
    ],
    ids=lambda bad: repr(bad[:20]),
)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_bad_line_is_named_and_the_rest_are_read(tmp_path, bad, position):
    lines = [row("a").encode(), row("c").encode()]
    lines.insert(position, bad)
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    trials, problems = read(tmp_path / "a.jsonl")
    assert [trial.id for trial in trials] == ["a", "c"]
    assert [problem.where for problem in problems] == [f"{tmp_path / 'a.jsonl'}, line {position + 1}"]


@pytest.mark.parametrize("bad", ['b,0,"never closed', "b,maybe,x", "b,0,one,two", "b"])
def test_a_bad_row_is_named_and_the_rest_are_read(tmp_path, bad):
    (tmp_path / "a.csv").write_text(f'id,score,feedback\na,0,"two\nlines"\n{bad}\nc,0,x\nd,0,"y, z"\ne,1\n')
    trials, (problem,) = read(tmp_path / "a.csv")
    assert [trial.id for trial in trials] == ["a", "c", "d", "e"]
    assert problem.where.endswith("a.csv, line 4")


def test_a_line_past_the_limit_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_SIZE", 100)
    (tmp_path / "a.jsonl").write_text("\n".join([row("a"), row("b" * 500), row("c"), "?"]))
    trials, problems = read(tmp_path / "a.jsonl")
    assert [trial.id for trial in trials] == ["a", "c"]
    assert [problem.where[-1] for problem in problems] == ["2", "4"]
    assert "larger than the limit" in problems[0].problem


@pytest.mark.parametrize(("name", "head", "line"), [("a.jsonl", "", row("%s")), ("a.csv", "id,score\n", "%s,0")])
def test_trials_are_streamed(tmp_path, name, head, line):
    path = tmp_path / name
    path.write_text(head + "".join(line % index + "\n" for index in range(5000)))
    trials = read_traces(path)
    next(trials)
    with path.open("a") as file:
        file.write(line % "late")
    assert list(trials)[-1].id == "late"


def test_columns_can_be_mapped(tmp_path):
    record = {"id": "case", "score": 99, "judge": {"ok": False, "why": "Rude"}, "Ask": "Hi"}
    columns = {"scenario": "id", "score": "judge.ok", "feedback": "judge.why", "input": "ask"}
    (trial,), _ = read(write(tmp_path / "a.jsonl", [record]), columns=columns)
    assert (trial.scenario, trial.score, trial.feedback, trial.input) == ("case", 0, "Rude", "Hi")


def test_no_score_is_an_outage_and_what_is_read_can_be_stored(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "score": NaN, "feedback": "cut \\ud83d", "trace": {"loss": 1e999}}')
    (trial,), _ = read(tmp_path / "a.jsonl")
    assert trial.score is None
    assert json.dumps(vars(trial), allow_nan=False, ensure_ascii=False).encode()


def test_ids_outlast_renaming_and_appending_and_count_repeats(tmp_path):
    rows = [{"task": "a", "score": 0}, {"task": "a", "score": 0}, {"task": "b", "score": 0}]
    before, _ = read(write(tmp_path / "a.jsonl", rows))
    after, _ = read(write(tmp_path / "b.jsonl", [{"task": "c", "score": 0}, *rows[::-1]]))
    assert len({trial.id for trial in before}) == 3
    assert {trial.id for trial in before} < {trial.id for trial in after}


def test_runs_that_nothing_names_are_different_scenarios(tmp_path):
    unnamed, asked_twice = {"score": 0, "feedback": "Timed out"}, {"score": 0, "input": "Refund me"}
    trials, _ = read(write(tmp_path / "a.jsonl", [unnamed] * 3 + [asked_twice] * 2))
    assert len({trial.scenario for trial in trials[:3]}) == 3
    assert trials[3].scenario == trials[4].scenario


def test_a_table_of_only_scores_and_errors_keeps_its_passes(tmp_path):
    (tmp_path / "a.csv").write_text("Passed,Error\nfail,Timed out\npass,\npass,\n")
    trials, problems = read(tmp_path / "a.csv")
    assert ([trial.score for trial in trials], problems) == ([0, 1, 1], [])


def test_different_trials_under_one_id_are_kept_and_copies_are_not_new(tmp_path):
    for name, feedback in [("a", "Late"), ("b", "Rude"), ("c", "Rude")]:
        write(tmp_path / f"{name}.jsonl", [{"id": 1, "score": 0, "feedback": feedback}])
    (first, second, copy), _ = read(tmp_path)
    assert first.id == "1" != second.id == copy.id


@pytest.mark.parametrize("in_a_cell", [False, True])
def test_chat_messages_with_a_reward(tmp_path, in_a_cell):
    messages = [
        {"role": "system", "content": "Be kind"},
        {"role": "user", "content": [{"type": "text", "text": "Fix it"}, {"type": "image_url", "image_url": "data:"}]},
        {"role": "assistant", "content": None, "function_call": {"name": "fix", "arguments": "{}"}},
    ]
    record = {"task_id": 0, "reward": 0.0, "messages": json.dumps(messages) if in_a_cell else messages}
    (trial,), _ = read(write(tmp_path / "a.jsonl", [record]))
    assert (trial.scenario, trial.score, trial.input) == ("0", 0, "Fix it\n[image_url]")
    assert trial.trace[2]["tool_calls"][0]["function"] == {"name": "fix", "arguments": "{}"}


def test_a_folder_of_mixed_formats(tmp_path):
    write(tmp_path / "are/output.jsonl", [are_row("from-are")])
    write(tmp_path / "are/benchmark_stats.json", {"statistics": {}})
    write(tmp_path / "jobs/one/result.json", {"n_total_trials": 1})
    write(tmp_path / "jobs/one/t/result.json", harbor_result("from-harbor", 1))
    write(tmp_path / "logs/log.json", inspect_log([inspect_sample("x", "C")]))
    write(tmp_path / "logs/logs.json", {"log.json": {}})
    write(tmp_path / "tau.json", [tau_run([], [])])
    write(tmp_path / ".cache/a.jsonl", [{"id": "hidden", "score": 0}])
    (tmp_path / "notes.txt").write_text("Not data")
    (tmp_path / "prices.csv").write_text("fruit,price\napple,1\npear,2\n")
    (tmp_path / "sheet.xlsx").write_bytes(b"PK\3\4\x14\0")
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    trials, problems = read(tmp_path)
    assert [trial.scenario for trial in trials] == ["from-are", "from-harbor", "sums/x", "3"]
    assert [problem.where for problem in problems] == [f"{tmp_path}/prices.csv, line 2", f"{tmp_path}/sheet.xlsx"]


def test_a_record_of_another_kind_among_a_tools_own_is_named(tmp_path):
    path = write(tmp_path / "a.jsonl", [harbor_result("a", 1), {"task_name": "b", "score": 1}])
    (trial,), (problem,) = read(path)
    assert (trial.scenario, problem.where) == ("a", f"{path}, line 2")
    assert "not in the format 'harbor'" in problem.problem


def test_a_tools_file_under_the_wrong_format_is_not_searched_for_records(tmp_path):
    path = write(tmp_path / "log.json", inspect_log([inspect_sample("x", "C")]))
    with pytest.raises(InputError, match="line 1: it is not in the format 'harbor'"):
        read(path, format="harbor")
