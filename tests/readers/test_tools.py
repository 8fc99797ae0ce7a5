"""Each tool's results, with the cases in which its own score misleads."""

import gzip
import json
import zipfile

import pytest
from recorded_runs import (
    ANSWER,
    MODEL_DOWN,
    REQUEST,
    are_hf,
    are_lite,
    are_row,
    atif,
    autosaddler_events,
    autosaddler_registry,
    harbor_result,
    inspect_log,
    inspect_sample,
    tau_run,
    write,
    zstandard_zip,
)
from tool_results import read_scores

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers.harbor import read_harbor_trial
from curricle.readers.traces import read_traces

TOO_LONG = {**MODEL_DOWN, "content": MODEL_DOWN["content"].replace("Auth error", "Context window exceeded")}


@pytest.mark.parametrize(
    ("row", "history", "score", "feedback"),
    [
        (are_row("s", 1.0, rationale="None"), [ANSWER], 1, ""),
        (are_row("s", rationale="Wrong room"), [ANSWER], 0, "Wrong room"),
        (are_row("s", rationale="Wrong room"), [MODEL_DOWN, ANSWER], 0, "Wrong room"),
        (are_row("s", rationale="Wrong room"), [ANSWER, MODEL_DOWN], None, "Auth error"),
        (are_row("s"), [TOO_LONG], 0, "Context window"),
        (are_row("s", has_exception=True, exception_type="LLMEngineException"), [ANSWER], None, "LLMEngineException"),
        (are_row("s", has_exception=True, exception_type="ScenarioTimeoutError"), [], 0, "Timeout"),
        (are_row("s", status="no_validation"), [ANSWER], None, "did not judge"),
    ],
    ids=["pass", "fail", "recovered", "agent down", "prompt too long", "judge down", "timeout", "unjudged"],
)
def test_are_outages_are_told_from_failures(tmp_path, row, history, score, feedback):
    write(tmp_path / "output.jsonl", [row])
    write(tmp_path / "lite/s.json", are_lite("s", [REQUEST, *history]))
    write(tmp_path / "hf/s.json", are_hf("s"))
    (trial,) = read_traces(tmp_path)
    assert (trial.scenario, trial.score, trial.input) == ("s", score, "Find my keys")
    assert feedback in trial.feedback
    assert trial.feedback != "None"
    assert read_scores(tmp_path / "output.jsonl") == {"s": [score]}


def test_are_runs_whose_row_was_overwritten_are_found_and_ids_agree_by_any_path(tmp_path):
    write(tmp_path / "output.jsonl", [are_row("kept")])
    for name in ("kept", "lost"):
        write(tmp_path / f"lite/{name}.json", are_lite(name, [REQUEST, ANSWER]))
        write(tmp_path / f"hf/{name}.json", are_hf(name))
    kept, lost = read_traces(tmp_path)
    assert (lost.scenario, lost.score) == ("lost", 0)
    for path in ("output.jsonl", "lite/kept.json", "hf/kept.json"):
        assert [trial.id for trial in read_traces(tmp_path / path)] == [kept.id]


def test_are_events_stand_in_for_a_conversation_and_a_scenario_is_not_a_run(tmp_path):
    write(tmp_path / "run.json", are_hf("s"))
    write(tmp_path / "scenario.json", are_hf("never run", decision=None))
    (trial,) = read_traces(tmp_path)
    assert (trial.input, trial.trace[1]["tool_calls"][0]["function"]["name"]) == ("Find my keys", "Chat__say")


def test_a_damaged_are_trace_is_named(tmp_path):
    write(tmp_path / "output.jsonl", [are_row("s"), are_row("t")])
    write(tmp_path / "lite/s.json", {}).write_text("{")
    problem, _, _ = read_traces(tmp_path)
    assert problem.where.endswith("s.json")


@pytest.mark.parametrize(
    ("result", "score"),
    [
        (harbor_result("task", 0.0, reward_valid=True), 0),
        (harbor_result("task", 0.0, "InternalServerError", reward_valid=False), None),
        (harbor_result("task", 0.0, "BadGatewayError", reward_valid=True), None),
        (harbor_result("task", 0.0, "OddError", reward_valid=True), 0),
        (harbor_result("task", 1.0, "OddError", reward_valid=True), 1),
        (harbor_result("task", None, "RewardFileNotFoundError", reward_valid=False), None),
        (harbor_result("task", 1.0, "AgentTimeoutError"), 1),
        (harbor_result("task", 0.0, "NonZeroAgentExitCodeError"), 0),
        (harbor_result("task", 0.0, "RateLimitError"), None),
        (harbor_result("task", None), None),
    ],
)
def test_harbor_rewards_count_only_when_valid(tmp_path, result, score):
    write(tmp_path / "result.json", {"n_total_trials": 1})
    write(tmp_path / "t/result.json", result)
    for path in (tmp_path, tmp_path / "result.json", tmp_path / "t", tmp_path / "t/result.json"):
        assert [trial.score for trial in read_traces(path)] == [score]


@pytest.mark.parametrize(("place", "arguments"), [("agent", {"a": 1}), ("artifacts/logs", '{"a": 1}')])
def test_harbor_trajectory_and_feedback(tmp_path, place, arguments):
    write(tmp_path / "result.json", harbor_result("a-long-name", 0))
    write(tmp_path / place / "trajectory.json", atif(arguments))
    write(tmp_path / "verifier/test-stdout.txt", "").write_text(
        "Installing\n" * 5000 + "FAILED test_a - no file\n1 failed"
    )
    trial = read_harbor_trial(tmp_path)
    assert (trial.scenario, trial.input, trial.feedback) == ("a-long-name", "Build it", "FAILED test_a - no file")
    assert trial.trace[1]["tool_calls"][0]["function"] == {"name": "bash", "arguments": '{"a": 1}'}
    assert trial.trace[2] == {"role": "tool", "content": "no such file", "tool_call_id": "c"}


def test_unfinished_and_damaged_harbor_trials_are_named(tmp_path):
    for name in "abc":
        write(tmp_path / name / "config.json", {"trial_name": name})
    (tmp_path / "b/result.json").write_text('{"task_name": ')
    write(tmp_path / "c/result.json", harbor_result("task", 1))
    unfinished, damaged, trial = read_traces(tmp_path)
    assert "did not finish" in unfinished.problem
    assert "line 1" in damaged.where + damaged.problem
    assert trial.score == 1


def test_several_harbor_rewards_need_a_choice(tmp_path):
    write(tmp_path / "result.json", harbor_result("task", 0, verifier_result={"rewards": {"speed": 0, "tests": 1}}))
    with pytest.raises(InputError, match="'speed', 'tests'"):
        list(read_traces(tmp_path))
    assert [trial.score for trial in read_traces(tmp_path, columns={"score": "tests"})] == [1]


SAMPLES = [
    inspect_sample(7, "C"),
    inspect_sample(7, "I", epoch=2),
    inspect_sample("half", "P"),
    inspect_sample("crash", None, error={"message": "The sandbox died"}),
]


def test_inspect_logs_agree_in_every_container(tmp_path):
    members = [("header.json", inspect_log([])), *((f"samples/{n}.json", s) for n, s in enumerate(SAMPLES))]
    (tmp_path / "new.eval").write_bytes(zstandard_zip([("samples/0.json", SAMPLES[3]), *members]))
    with zipfile.ZipFile(tmp_path / "old.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members:
            archive.writestr(name, json.dumps(value))
    trials = list(read_traces(write(tmp_path / "log.json", inspect_log(SAMPLES))))
    assert trials == list(read_traces(tmp_path / "new.eval")) == list(read_traces(tmp_path / "old.eval"))
    assert (trials[1].feedback, trials[3].feedback) == ("Expected: 4\nAnswered: 5", "The sandbox died")
    assert read_scores(tmp_path / "new.eval") == {"sums/7": [1, 0], "sums/half": [0.5], "sums/crash": [None]}


def test_a_damaged_inspect_sample_does_not_lose_the_others(tmp_path):
    data = bytearray(zstandard_zip([("samples/a.json", SAMPLES[0]), ("samples/b.json", SAMPLES[1])]))
    data[55] ^= 1
    (tmp_path / "a.eval").write_bytes(data)
    problem, trial = read_traces(tmp_path / "a.eval")
    assert problem.where.endswith("samples/a.json")
    assert trial.score == 0


def test_inspect_tools_attachments_and_scorers(tmp_path):
    messages = [
        {"role": "assistant", "content": "attachment://h", "tool_calls": [{"function": "add", "arguments": {"a": 2}}]},
        {"role": "tool", "content": "", "function": "add", "error": {"message": "b is missing"}},
    ]
    scores = {"match": {"value": "C"}, "style": {"value": {"tone": 0.25, "length": 1}}}
    sample = inspect_sample("x", "C", messages=messages, scores=scores, attachments={"h": "A long thought"})
    path = write(tmp_path / "log.json", inspect_log([sample]))
    (trial,) = read_traces(path)
    assert [message["content"] for message in trial.trace] == ["A long thought", "Error: b is missing"]
    assert trial.trace[0]["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 2}'}
    assert (trial.score, next(read_traces(path, columns={"score": "style.tone"})).score) == (1, 0.25)


def test_tau_bench_failures_get_a_reason(tmp_path):
    made = [
        ("get_user", {}, "ok"),
        ("pay", {"sum": 5}, "Error: no funds"),
        ("move", {"day": 2, "seat": "a"}, "ok"),
        ("cancel", {}, "ok"),
    ]
    expected = [("get_trip", {}), ("pay", {"sum": 5}), ("move", {"day": 1, "seat": "a"})]
    runs = [
        tau_run(made, expected, reward_info={"info": {"outputs": {"42": False, "7": True}}}),
        tau_run([], [], reward_info=None),
        tau_run([], [], error="Rate limit"),
    ]
    wrong, endless, outage = read_traces(write(tmp_path / "a.json", runs))
    assert wrong.feedback.splitlines() == [
        "The agent never told the user a required answer: 42.",
        "A required call was never made: pay.",
        "Wrong arguments in move: day.",
        "A call was made that should not have been: cancel.",
    ]
    assert (wrong.input, endless.score, outage.score) == ("Move my trip", 0, None)
    assert "step limit" in endless.feedback


def test_autosaddler_runs_give_their_training_rollouts_only(tmp_path):
    write(tmp_path / "evaluations/a.json", {"validation_rationale": "Wrong room", "interactions": [REQUEST, ANSWER]})
    write(tmp_path / "evaluations/b.json", {"interactions": [REQUEST, MODEL_DOWN]})
    write(tmp_path / "quarantine/dev/output.jsonl", [are_row("secret")])
    events = autosaddler_events(
        ("development", "secret", "task_failure", 0, {}),
        ("train_before", "a", "task_failure", -3, {"trace": {"uri": "evaluations/a.json"}}),
        ("train_before", "b", "task_failure", 0, {"trace": {"uri": "evaluations/b.json"}}),
        ("train_after", "a", "success", 80, {}),
        ("train_after", "b", "execution_error", None, {}),
    )
    write(tmp_path / "events.jsonl", events)
    trials = list(read_traces(tmp_path))
    assert [(trial.scenario, trial.score, trial.source) for trial in trials] == [
        ("a", 0, "pre_patch"),
        ("b", None, "pre_patch"),
        ("a", 1, "post_patch"),
        ("b", None, "post_patch"),
    ]
    assert (trials[0].input, trials[0].feedback, trials[0].candidate) == ("Find my keys", "Wrong room", "abc")


def test_activesaddler_tags_come_along(tmp_path):
    tag = {"pattern_id": "p", "case_id": "a", "candidate_id": "sha256:abc", "source": "pre_patch", "root_cause": "Why"}
    change = {
        "namespace": "autosaddler.curriculum",
        "change": "patterns_extracted",
        "new_patterns": [{"pattern_id": "p", "label": "Guesses"}],
        "tags": [tag],
    }
    events = autosaddler_events(("train_before", "a", "task_failure", 0, {}), changes=[change])
    (trial,) = read_traces(write(tmp_path / "events.jsonl", events))
    assert (trial.tags, trial.feedback) == (("Guesses",), "Why")


def test_autosaddler_traces_outside_the_run_and_newer_schemas_are_not_read(tmp_path):
    write(tmp_path / "private.json", {"feedback": "secret"})
    events = autosaddler_events(
        ("train_before", "a", "task_failure", 0, {"trace": {"uri": "../private.json"}}),
        ("train_before", "b", "success", 1, {}),
    )
    write(tmp_path / "run/events.jsonl", [*events, {"schema_version": "autosaddler-event/v2"}])
    outside, _, newer = read_traces(tmp_path / "run")
    assert isinstance(outside, Unreadable)
    assert "autosaddler-event/v2" in newer.problem


def test_autosaddler_v1_registry(tmp_path):
    write(tmp_path / "pattern_registry.json", {"metadata": {}, "patterns": {}})  # Stale once the packed one exists.
    (tmp_path / "pattern_registry.json.gz").write_bytes(gzip.compress(json.dumps(autosaddler_registry()).encode()))
    assert [(trial.scenario, trial.score, trial.tags, trial.feedback) for trial in read_traces(tmp_path)] == [
        ("a", 0, ("Guesses dates",), "It assumed the year."),
        ("b", 0, ("Guesses dates", "Stops early"), "It read one page."),
    ]
