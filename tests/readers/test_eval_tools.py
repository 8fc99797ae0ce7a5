"""Each tool's results, in the shapes that its own source writes."""

import json

import pytest
from recorded_runs import ANSWER, REQUEST, harbor_result, inspect_sample, write, zstandard_zip
from tool_results import lm_sample, promptfoo, read_scores, simulation, table

from curricle.core.errors import InputError
from curricle.readers.traces import read_traces


def read(path, **options):
    return list(read_traces(path, **options))


def scores(path, **options):
    return [trial.score for trial in read(path, **options)]


@pytest.mark.parametrize("form", ["json", "jsonl", "before failureReason"])
def test_promptfoo_tells_failed_assertions_from_errors(tmp_path, form):
    results = [promptfoo("Lima"), promptfoo("Cusco", 1), promptfoo("Puno", 2)]
    if form == "before failureReason":
        results = [{k: v for k, v in r.items() if k not in ("failureReason", "promptIdx", "testIdx")} for r in results]
    path = (
        write(tmp_path / "a.jsonl", results)
        if form == "jsonl"
        else write(tmp_path / "a.json", {"results": {"results": results}})
    )
    _, failed, outage = read(path)
    assert scores(path) == [1, 0, None]
    assert (failed.input, failed.feedback, failed.output, failed.expected) == ("Cusco", "Too long", "Chile", "Peru")
    assert outage.feedback == "429"
    assert scores(path, columns={"score": "brevity"}) == [0.25, 0.25, None]


def test_promptfoo_prompts_are_candidates_and_repeats_are_one_task(tmp_path):
    results = [promptfoo("Lima", prompt, prompt, position) for prompt in (0, 1) for position in (0, 1)]
    path = write(tmp_path / "a.json", {"results": {"results": results}})
    with pytest.raises(InputError, match="mixes the candidates '0-echo-p0', '1-echo-p1'"):
        read_scores(path)
    ((task, repeats),) = read_scores(path, {"where": {"promptIdx": ["0"]}}).items()
    assert repeats == [1, 1]
    assert read_scores(path, {"where": {"candidate": ["1-echo-p1"]}}) == {task: [0, 0]}


@pytest.mark.parametrize("latest", [False, True])
def test_deepeval_gives_each_failed_metric_and_a_judge_that_raised_is_an_outage(tmp_path, latest):
    tone, facts = {"name": "Tone", "success": True}, {"name": "Facts", "success": False, "reason": "Made up"}
    run = {
        "testCases": [
            {
                "name": "test_case_0",
                "input": "a",
                "actualOutput": "x",
                "expectedOutput": "y",
                "success": False,
                "metricsData": [tone, facts],
            },
            {"name": "test_case_1", "input": "b", "success": False, "metricsData": [{**facts, "error": "Timed out"}]},
        ],
        "conversationalTestCases": [{"name": "chat", "turns": [REQUEST], "success": True, "metricsData": [tone]}],
    }
    path = write(tmp_path / "run.json", {"testRunData": run} if latest else run)
    failed, _, chat = read(path)
    assert scores(path) == [0, None, 1]
    assert (failed.feedback, failed.output, failed.expected) == ("Facts: Made up", "x", "y")
    assert chat.input == REQUEST["content"]
    assert read(path, columns={"score": "Tone"})[0].score == 1


def test_lm_eval_reads_one_filter_and_passes_over_the_totals(tmp_path, caplog):
    samples = [lm_sample(0, filter=name, metrics=["em"], em=score) for name, score in [("strict", 0), ("loose", 1)]]
    write(tmp_path / "samples_world_capitals_2031-02-03T04-05-06.789.jsonl", samples)
    totals = write(tmp_path / "results.json", {"results": {}, "configs": {}, "n-shot": {}})
    (trial,) = read(tmp_path)
    assert (trial.scenario, trial.score, trial.input) == ("world_capitals/0", 0, "Q: Capital?")
    assert (trial.output, trial.expected, trial.trace) == ("Bergen", "Oslo", "It is Bergen")
    assert "'strict', 'loose'" in caplog.text
    assert scores(tmp_path, where={"filter": ["loose"]}) == [1]
    with pytest.raises(InputError, match="--log_samples"):
        read(totals)


@pytest.mark.parametrize("named", [{"metrics": ["acc", "acc_norm"]}, {}])
def test_lm_eval_multiple_choice(tmp_path, caplog, named):
    asked = {f"gen_args_{n}": {"arg_0": "Capital?", "arg_1": city} for n, city in enumerate([" Oslo", " Bergen"])}
    sample = lm_sample(0, target="0", arguments=asked, filtered_resps=[["-4.5", "False"], ["-1", "True"]], **named)
    path = write(tmp_path / "a.jsonl", [{**sample, "acc": 0.0, "acc_norm": 1.0}])
    (trial,) = read(path)
    assert (trial.score, trial.output, trial.expected) == (0, "Bergen", "Oslo")
    assert "'acc' and 'acc_norm' disagree" in caplog.text
    assert scores(path, columns={"score": "acc_norm"}) == [1]


def test_openai_evals_joins_interleaved_events(tmp_path):
    events = [
        ("a", "sampling", {"prompt": [REQUEST], "sampled": ["5"]}),
        ("b", "sampling", {"prompt": "Write a poem", "sampled": ["No"]}),
        ("a", "match", {"correct": False, "expected": "4"}),
        ("b", "sampling", {"prompt": "Grade it", "sampled": ["It is no poem"]}),
        ("b", "metrics", {"choice": "N", "score": 0.25}),
        ("c", "error", {"type": "APIError", "message": "Down"}),
        ("d", "metrics", {"choice": "__invalid__", "score": 0}),
    ]
    lines = [
        {"event_id": n, "sample_id": name, "type": kind, "data": data} for n, (name, kind, data) in enumerate(events)
    ]
    trials = read(write(tmp_path / "a.jsonl", [{"spec": {"eval_name": "e"}}, *lines, {"final_report": {"score": 1}}]))
    assert [(t.scenario, t.score, t.feedback, t.output, t.expected) for t in trials] == [
        ("a", 0, "", "5", "4"),
        ("b", 0.25, "It is no poem", "No", None),
        ("c", None, "APIError: Down", None, None),
        ("d", None, "The grader chose __invalid__.", None, None),
    ]


def test_langsmith_data_frames(tmp_path):
    row = {
        "inputs.q": "Capital?",
        "outputs.a": "Bergen",
        "error": "",
        "reference.a": "Oslo",
        "example_id": "e",
        "id": "r",
    }
    rows = [{**row, "feedback.brief": 1, "feedback.kind": 0}, {**row, "error": "Timeout()", "feedback.kind": 0}]
    path = table(tmp_path / "a.csv", rows)
    with pytest.raises(InputError, match="Which is the score"):
        read(path)
    assert read_scores(path, {"columns": {"score": "kind"}}) == {"e": [0, None]}
    trial, _ = read(table(path, [{**each, "feedback.correctness": False} for each in rows]))
    assert (trial.score, trial.input, trial.output, trial.expected) == (0, "Capital?", "Bergen", "Oslo")


def test_langsmith_downloads(tmp_path):
    cells = {"inputs": {"q": "Capital?"}, "reference_outputs": {"a": "Oslo"}, "outputs": {"a": "Bergen"}}
    row = {"id": "e", **{name: json.dumps(cell) for name, cell in cells.items()}, "status": "success", "latency": 0.9}
    (trial,) = read(table(tmp_path / "a.csv", [{**row, "same_city": 0}]))
    assert (trial.scenario, trial.score, trial.output, trial.expected) == ("e", 0, "Bergen", "Oslo")


@pytest.mark.parametrize("save", [table, write])
def test_dspy_finds_the_metric_when_the_first_example_raised(tmp_path, save):
    raised = {"claim": "Ice is hot", "true": 0, "agrees": 0.0}
    wrong = {"claim": "Ice is cold", "example_true": 1, "reasoning": "Hm", "pred_true": 0, "agrees": False}
    right = {**wrong, "claim": "Ice is ice", "pred_true": 1, "agrees": True}
    path = save(tmp_path / ("a.csv" if save is table else "a.json"), [raised, wrong, right])
    assert scores(path) == [0, 0, 1]
    trial = read(path)[1]
    assert (trial.input, str(trial.output), str(trial.expected)) == ("Ice is cold", "0", "1")


def test_dspy_metrics_with_feedback_and_tables_without_marks(tmp_path):
    verdict = "Prediction(\n    score=0.5,\n    feedback='Half right'\n)"
    (trial,) = read(table(tmp_path / "a.csv", [{"question": "Why?", "response": "So", "my_metric": verdict}]))
    assert (trial.score, trial.feedback, trial.output) == (0.5, "Half right", "So")
    path = table(tmp_path / "b.csv", [{"question": "Why?", "response": "So", "judged": 1}])
    assert scores(path, format="dspy") == [1]
    with pytest.raises(InputError, match="no 'score' among 'question', 'response', 'judged'"):
        read(path)


@pytest.mark.parametrize("as_folder", [False, True])
def test_tau2(tmp_path, as_folder):
    wrong = {
        "db_check": {"db_match": False},
        "action_checks": [{"action": {"name": "pay", "arguments": {"sum": 3}}}],
        "nl_assertions": [{"nl_assertion": "Not in the basis", "met": False}],
        "communicate_checks": None,
    }
    runs = [
        simulation("0", reward=0, reward_basis=["DB"], **wrong),
        simulation("1", "max_steps", reward=0),
        simulation("2", "infrastructure_error"),
    ]
    results = {"info": {"environment_info": {"domain_name": "bank"}}, "tasks": [{"id": "0"}]}
    write(tmp_path / "results.json", results if as_folder else {**results, "simulations": runs})
    for run in runs * as_folder:
        write(tmp_path / f"simulations/{run['id']}.json", run)
    assert read_scores(tmp_path) == {"bank/0": [0], "bank/1": [0], "bank/2": [None]}
    assert [t.feedback for t in read(tmp_path)][:2] == [
        "Wrong arguments in pay: sum.",
        "The conversation was cut off: max_steps.",
    ]


def test_swe_bench_reports_are_joined_to_trajectories_and_counted_once(tmp_path):
    lists = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]}
    summary = write(tmp_path / "model.night.json", {**lists, "incomplete_ids": ["e"]})
    report = {
        "resolved": False,
        "patch_successfully_applied": True,
        "tests_status": {"PASS_TO_PASS": {"failure": ["test_x"]}},
    }
    write(tmp_path / "logs/run_evaluation/night/model/b/report.json", {"b": report})
    write(tmp_path / "out/preds.json", {"a": {"model_patch": "diff"}})
    for name, status in [("b", "Submitted"), ("c", "LimitsExceeded")]:
        messages = [{"role": "user", "content": f"<pr_description>Fix {name}</pr_description> Rules"}]
        trajectory = {"info": {"exit_status": status}, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}
        write(tmp_path / f"out/{name}/{name}.traj.json", trajectory)
    assert read_scores(tmp_path) == read_scores(summary) == {"a": [1], "b": [0], "c": [0], "d": [None]}
    assert {trial.input: trial.feedback for trial in read(tmp_path) if trial.score == 0} == {
        "Fix b": "The patch broke tests that passed: test_x",
        "Fix c": "The agent stopped with LimitsExceeded.\nThe patch was empty.",
    }


def test_junit(tmp_path):
    (tmp_path / "pom.xml").write_text("<project/>")
    (tmp_path / "a.xml").write_text(
        """<?xml version="1.0" encoding="UTF-8"?><testsuite name="outer"><testsuite name="inner">
        <testcase name="fine"><flakyFailure message="once"/></testcase>
        <testcase classname="A" name="wrong"><failure message="cut...">x\nE   assert 1\nE    == 2\n</failure></testcase>
        <testcase classname="A" name="raised"><error type="IOError" message="\x1b[31mNo disk"/></testcase>
        <testcase classname="A" name="later"><skipped/></testcase></testsuite></testsuite>"""
    )
    assert [(trial.scenario, trial.score, trial.feedback) for trial in read(tmp_path)] == [
        ("inner::fine", 1, ""),
        ("A::wrong", 0, "assert 1 == 2"),
        ("A::raised", 0, "IOError: No disk"),
    ]
    with pytest.raises(InputError, match="begins with <project>"):
        read_scores(tmp_path / "pom.xml")


def test_harbor_gives_the_fullest_error(tmp_path):
    write(tmp_path / "result.json", harbor_result("t", 0))
    (tmp_path / "verifier").mkdir()
    (tmp_path / "verifier/test-stdout.txt").write_text(
        "____ Suite.test_a ____\n>  open(x)\nE   OSError: no out.txt\nFAILED t.py::Suite::test_a - OSE...\n"
    )
    assert read(tmp_path)[0].feedback == "FAILED t.py::Suite::test_a - OSError: no out.txt"
    failed = {"name": "test_b", "status": "failed", "message": "The test failed", "trace": "x\nE   KeyError: 'k'\n"}
    write(tmp_path / "verifier/ctrf.json", {"results": {"tests": [{"name": "test_a", "status": "passed"}, failed]}})
    assert read(tmp_path)[0].feedback == "FAILED test_b - KeyError: 'k'"


def test_inspect_samples_in_chunks(tmp_path):
    shell = {name: value for name, value in inspect_sample(1, "I").items() if name != "messages"}
    members = {
        "sample.json": {**shell, "message_refs": [[0, 1], [2, 3]]},
        "skeleton.json": {},
        "events/stats.json": [],
        "messages/0.json": [REQUEST, ANSWER],
        "messages/2.json": [{"role": "assistant", "content": "attachment://1"}],
        "attachments/0.json": ["Other", "Five"],
    }
    (tmp_path / "a.eval").write_bytes(zstandard_zip([(f"samples/1_epoch_1/{name}", v) for name, v in members.items()]))
    (trial,) = read(tmp_path / "a.eval")
    assert [message["content"] for message in trial.trace] == [REQUEST["content"], "Five"]
    assert (trial.score, trial.output, trial.expected) == (0, "5", "4")


@pytest.mark.parametrize("save", [table, write])
def test_an_export_of_rollouts_leaves_out_outages_that_were_retried(tmp_path, save):
    rollouts = [("seed", "a", None), ("seed", "a", 1), ("seed", "b", None), ("seed", "b", None), ("c1", "a", 0)]
    rows = [
        {"id": n, "candidate": name, "split": "test", "item": item, "purpose": "test", "score": score}
        | {"outcome": "outage" if score is None else "scored"}
        for n, (name, item, score) in enumerate(rollouts)
    ]
    path = save(tmp_path / ("a.csv" if save is table else "a.jsonl"), rows)
    assert read_scores(path, {"where": {"candidate": ["seed"]}}) == {"a": [1], "b": [None]}
