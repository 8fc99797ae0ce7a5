"""A reader agrees with its tool on the score, the task, the model and whose fault an error is, or else refuses."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded_runs import are_row, harbor_result, inspect_log, inspect_sample, tau_run, write
from tool_results import lm_sample, promptfoo, read_scores, simulation, table

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.readers.figures import check_figures
from curricle.readers.traces import read_traces

DATE = "2031-02-03T04-05-06.789"


def scores(path, **options):
    return [score for repeats in read_scores(path, options).values() for score in repeats]


def of_promptfoo(folder, passes):
    stats = {"successes": passes, "failures": 2 - passes, "errors": 0}
    return write(folder / "a.json", {"results": {"results": [promptfoo("Lima"), promptfoo("Puno", 1)], "stats": stats}})


def of_deepeval(folder, passes):
    cases = [{"name": name, "input": name, "success": name == "a", "metricsData": []} for name in "ab"]
    return write(folder / "a.json", {"testCases": cases, "testPassed": passes, "testFailed": 2 - passes})


def of_lm_eval(folder, passes):
    write(folder / f"results_{DATE}.json", {"results": {"sums": {"em,none": passes / 2}}})
    samples = [lm_sample(n, filter="none", metrics=["em"], em=1 - n) for n in (0, 1)]
    return write(folder / f"samples_sums_{DATE}.jsonl", samples)


def of_openai_evals(folder, passes):
    events = [{"event_id": n, "sample_id": n, "type": "match", "data": {"correct": not n}} for n in (0, 1)]
    return write(
        folder / "a.jsonl", [{"spec": {"eval_name": "e"}}, *events, {"final_report": {"accuracy": passes / 2}}]
    )


def of_swe_bench(folder, passes):
    return write(folder / "a.json", {"resolved_instances": passes, "resolved_ids": ["a"], "unresolved_ids": ["b"]})


def of_junit(folder, passes):
    cases = '<testcase name="a"/><testcase name="b"><failure/></testcase>'
    (folder / "a.xml").write_text(f'<testsuite failures="{2 - passes}">{cases}</testsuite>')
    return folder / "a.xml"


def of_harbor(folder, passes):
    stats = {"evals": {"agent__adhoc": {"n_trials": 2, "metrics": [{"mean": passes / 2}]}}}
    write(folder / "result.json", {"n_total_trials": 2, "stats": stats})
    for name in "ab":
        write(folder / name / "result.json", harbor_result(name, int(name == "a")))
    return folder


def of_are(folder, passes):
    write(folder / "benchmark_stats.json", {"statistics": {"global": {"total_runs": 2, "success_runs": passes}}})
    write(folder / "output.jsonl", [are_row("a", 1.0), are_row("b")])
    return folder


def of_inspect(folder, passes):
    score = {"name": "match", "scorer": "match", "metrics": {"accuracy": {"value": passes / 2}}}
    log = inspect_log([inspect_sample(1, "C"), inspect_sample(2, "I")])
    return write(folder / "a.json", log | {"results": {"scores": [score]}})


@pytest.mark.parametrize(
    "tool",
    [of_promptfoo, of_deepeval, of_lm_eval, of_openai_evals, of_swe_bench, of_junit, of_harbor, of_are, of_inspect],
)
def test_results_that_their_tool_contradicts_are_refused_with_both_figures(tmp_path, tool):
    assert scores(tool(tmp_path, passes=1)) == [1, 0]
    path = tool(tmp_path, passes=0)
    for read in (read_scores, lambda path: next(read_traces(path))):
        with pytest.raises(InputError, match=r"score is 0, but its records give (1|0\.5)\."):
            read(path)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1), st.integers(2, 17))
def test_a_tool_may_round_and_may_score_outages_as_it_likes(runs, decimals):
    trials = [Trial("", "", None if lost else score) for score, lost in runs]
    for counted in ([score for score, _ in runs], [score for score, lost in runs if not lost] or [0]):
        check_figures("", trials, mean=round(sum(counted) / len(counted), decimals))


def test_a_figure_is_of_the_whole_file_whatever_part_is_read(tmp_path):
    results = [promptfoo("Lima", 0, prompt=0), promptfoo("Lima", 1, prompt=1)]
    document = {"results": {"results": results, "stats": {"successes": 1, "failures": 1}}}
    assert scores(write(tmp_path / "a.json", document), where={"promptIdx": ["1"]}) == [0]
    results.append(promptfoo("Puno", 1, prompt=1))
    with pytest.raises(InputError, match="number of runs is 2, but its records give 3"):
        scores(write(tmp_path / "a.json", document), where={"promptIdx": ["0"]})


def test_a_junit_test_may_count_for_several_faults(tmp_path):
    case = '<testcase name="a"><failure/><error message="in teardown"/></testcase>'
    (tmp_path / "a.xml").write_text(f'<testsuite failures="1" errors="1">{case}</testsuite>')
    assert scores(tmp_path / "a.xml") == [0]


@pytest.mark.parametrize("save", [table, write])
@pytest.mark.parametrize("metric", ["agrees", "output_matches"])
def test_in_dspy_the_metric_is_the_score_and_examples_may_share_a_field(tmp_path, save, metric):
    def row(claim, right):
        verdict = f"Prediction(\n    feedback='It said \\'no\\', score=9',\n    score={right}\n)"
        return {"text": "Rules", "example_a": "y", "claim": claim, "pred_a": "n", "score": 0.9, metric: verdict}

    path = tmp_path / ("a.csv" if save is table else "a.json")
    raised = {"text": "Rules", "a": "y", "claim": "c", metric: 0.0}
    before = read_scores(save(path, [row("a", 1), row("b", 0), row("b", 1), row("c", 1)]))
    assert list(before.values()) == [[1], [0, 1], [1]]
    assert next(read_traces(path)).feedback == "It said 'no', score=9"
    a, b, c = before
    assert read_scores(save(path, [raised, row("b", 1), row("a", 0)])) == {a: [0], b: [1], c: [0]}


def test_a_table_that_may_be_dspys_is_asked_about(tmp_path):
    path = table(tmp_path / "a.csv", [{"id": 1, "question": "Why?", "score": 0.9, "metric": False}])
    with pytest.raises(InputError, match="'score' and 'metric' disagree"):
        scores(path)
    assert scores(path, format="dspy") == [0]


def test_promptfoo_tests_with_the_same_variables_are_told_apart_by_their_assertions(tmp_path):
    other = promptfoo("Lima", 1) | {"testCase": {"vars": {"city": "Lima"}, "assert": [{"type": "is-json"}]}}
    path = write(tmp_path / "a.jsonl", [promptfoo("Lima"), promptfoo("Lima"), other])
    assert list(read_scores(path).values()) == [[1, 1], [0]]


def test_inspect_epochs_are_reduced_as_the_task_says(tmp_path):
    grades = {"a": "CI", "b": "II", "lost": ["I", None]}
    log = inspect_log([inspect_sample(name, grade, n) for name in grades for n, grade in enumerate(grades[name])])
    log["eval"]["config"] = {"epochs_reducer": ["max"]}
    path = write(tmp_path / "a.json", log)
    with pytest.raises(InputError, match="reducer 'max'"):
        scores(path)
    assert len(list(read_traces(path))) == 6
    log["results"] = {"scores": [{"name": "match", "scorer": "match", "reducer": "max"}]}
    values = [{"sample_id": name, "value": value} for name, value in zip(grades, "CII", strict=True)]
    log["reductions"] = [{"scorer": "match", "reducer": "max", "samples": values}]
    assert read_scores(write(path, log)) == {"sums/a": [1], "sums/b": [0], "sums/lost": [None]}


def test_no_other_scorer_stands_in_for_inspects_headline(tmp_path):
    style = {"value": "I", "explanation": "Too curt"}
    judged = inspect_sample(1, None, scores={"style": style, "judge": {"value": {"tone": 1, "facts": 0}}})
    log = inspect_log([judged, inspect_sample(2, None, scores={"style": {"value": "C"}})])
    path = write(tmp_path / "a.json", log | {"results": {"headline": {"scorer": "judge", "score": "facts"}}})
    assert scores(path) == [0, None]
    assert "style: Too curt" in next(read_traces(path)).feedback


@pytest.mark.parametrize(
    ("error", "score"),
    [("KeyError('city')", 0), ("RateLimitError('Slow down')", None), ("APIError('Error code: 502')", None)],
)
def test_the_agents_error_is_a_score_and_the_providers_is_an_outage(tmp_path, error, score):
    name, message = error.removesuffix("')").split("('")
    step = {"exception_info": {"exception_type": name, "exception_message": message}}
    frame = {"inputs.q": "Why?", "error": f"{error}\n\nTraceback (most recent call last):", "feedback.correct": ""}
    trajectory = {"info": {"exit_status": name, "exception_str": message}, "trajectory_format": "1"}
    write(tmp_path / "swe/a/a.traj.json", trajectory)
    case = f'<testcase name="a"><failure message="{name}: {message}"/></testcase>'
    (tmp_path / "a.xml").write_text(f"<testsuite>{case}</testsuite>")
    paths = [
        write(tmp_path / "inspect.json", inspect_log([inspect_sample(1, "I", error={"message": error})])),
        write(tmp_path / "trial/result.json", harbor_result("a", 0, reward_valid=True, step_results=[step])),
        write(tmp_path / "tau.json", [tau_run([], [], error=message, traceback=f"{name}: {message}")]),
        write(tmp_path / "swe/m.r.json", {"resolved_ids": [], "unresolved_ids": [], "empty_patch_ids": ["a"]}).parent,
        table(tmp_path / "langsmith.csv", [frame]),
        tmp_path / "a.xml",
    ]
    assert [scores(path) for path in paths] == [[score]] * len(paths)


def test_a_promptfoo_grader_that_was_down_is_an_outage_unless_another_check_failed(tmp_path):
    down = {"pass": False, "reason": "429", "metadata": {"graderError": True}}
    checks = [[down], [{"pass": False, "componentResults": [down]}, down], [down, {"pass": False}]]
    results = [promptfoo(n, 1) | {"gradingResult": {"componentResults": each}} for n, each in enumerate(checks)]
    assert scores(write(tmp_path / "a.jsonl", results)) == [None, None, 0]


def test_a_swe_bench_patch_that_does_not_apply_or_hangs_has_failed(tmp_path):
    logs = {"a": ">>>>> Patch Apply Failed:", "b": "Test timed out after 9 seconds.", "c": "No such image"}
    for name, text in logs.items():
        write(tmp_path / f"logs/run_evaluation/r/m/{name}/run_instance.log", text)
    lists = {"resolved_ids": [], "unresolved_ids": [], "error_ids": list("abcde"), "infra_failure_ids": ["e"]}
    assert scores(write(tmp_path / "m.r.json", lists)) == [0, 0, None, 0, None]


@pytest.mark.parametrize(
    "results",
    [
        lambda model: inspect_log([inspect_sample(1, "C")]) | {"eval": {"task": "t", "model": model}},
        lambda model: harbor_result("a", 1, agent_info={"model_info": {"name": model}}),
        lambda model: {"info": {"agent_info": {"llm": model}}, "simulations": [simulation("0", reward=1)]},
        lambda model: [{"task": "a", "model": model, "score": 1}],
    ],
)
def test_two_models_are_not_pooled(tmp_path, results):
    for model in ("big", "small"):
        write(tmp_path / f"{model}.json", results(model))
    with pytest.raises(InputError, match="mixes the models 'big', 'small'"):
        scores(tmp_path)
    assert scores(tmp_path, where={"model": ["small"]}) == [1]


def test_tau_bench_files_of_two_models_are_not_pooled(tmp_path):
    for model in ("big", "small"):
        write(tmp_path / f"act-{model}-0.0_range_0--1_user-big-llm_0203040506.json", [tau_run([], [])])
    with pytest.raises(InputError, match=r"mixes the models 'act-big-0\.0', 'act-small-0\.0'"):
        scores(tmp_path)


def test_an_inspect_task_with_other_arguments_is_no_repeat(tmp_path):
    for prompt, grade in (("long", "C"), ("short", "I")):
        about = {"task": "t", "task_args": {"prompt": prompt}}
        write(tmp_path / f"{prompt}.json", inspect_log([inspect_sample(1, grade)]) | {"eval": about})
    with pytest.raises(InputError, match="mixes the variants 'prompt=long', 'prompt=short'"):
        scores(tmp_path)
    assert scores(tmp_path, where={"variant": ["prompt=short"]}) == [0]


@pytest.mark.parametrize(
    ("fields", "feedback"),
    [
        ({"failed_assertions": ["No date", "Too long"]}, "No date\nToo long"),
        ({"assertions": [{"name": "a", "passed": True}, {"name": "b", "passed": False, "message": "No"}]}, "b: No"),
        ({"checks": json.dumps({"has_date": False, "is_short": True})}, "has_date: failed"),
        (
            {"scores": {"tone": {"value": 0, "rationale": "Rude"}, "facts": {"value": 1, "rationale": "Ok"}}},
            "tone: Rude",
        ),
        ({"error": "1 failed", "judge": {"pass": False, "reason": "Made up"}}, "1 failed\nMade up"),
        ({"correctness/rationale": "Wrong year", "finish_reason": "stop"}, "Wrong year"),
        ({"feedback": ["No date", "Too long"]}, "No date\nToo long"),
        ({"tests": ["test_a", "test_b"], "failed": "yes"}, ""),
    ],
)
def test_the_reasons_in_a_row_are_its_feedback(tmp_path, fields, feedback):
    (trial,) = read_traces(write(tmp_path / "a.jsonl", [{"id": 1, "score": 0, **fields}]))
    assert trial.feedback == feedback


@pytest.mark.parametrize("cell", [["time zone", "units"], '["time zone", "units"]', "time zone; units"])
def test_a_row_names_its_own_causes(tmp_path, cell):
    rows = [{"id": 1, "score": 0, "tags": cell}, {"id": 2, "score": 0, "tags": ""}]
    for path in (write(tmp_path / "a.jsonl", rows), table(tmp_path / "a.csv", rows)):
        assert [trial.tags for trial in read_traces(path)] == [("time zone", "units"), ()]
