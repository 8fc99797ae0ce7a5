import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.core.records import Trial
from curricle.patterns.calls import Call, calls_in_text
from curricle.patterns.features import Features, Observed, Passes
from curricle.patterns.labels import name_group
from curricle.patterns.symptoms import Symptoms, bears_out, read_symptoms


def read(feedback="", task="", trace=None, **fields):
    return read_symptoms(Trial("f", "s", 0.0, task, feedback, trace, **fields))


def traits(symptoms):
    return [trait.subtype or trait.kind for trait in symptoms.traits]


def calling(tool, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": tool, "arguments": json.dumps(arguments)}}]}


def test_a_scenarios_details_do_not_tell_failures_apart():
    one = read("At step 3 the hotel tool took 31.5s on /srv/a/b.py for ann@a.org", "Find a hotel")
    other = read("At step 12 the invoice tool took 7s on /var/x/y.rs for bo@b.com", "Pay the invoice")
    assert one.messages == other.messages
    assert "tool took" in one.summary()


def test_a_status_code_is_a_cause_and_not_a_detail():
    assert read("got HTTP 404") != read("got HTTP 403")


def test_feedback_made_of_the_tasks_own_words_is_kept():
    assert read("rude tone", "Do not use a rude tone").messages == ("rude tone",)


def test_a_number_does_not_take_an_unspaced_sentence_with_it():
    assert "超时" in read("工具在30秒后超时").summary()


def test_a_traceback_is_reduced_to_its_error():
    found = read('Traceback (most recent call last):\n  File "a.py", line 3, in f\n    x[k]\nKeyError: missing')
    assert found.summary() == "KeyError: missing"


@pytest.mark.parametrize(
    "text",
    [
        'I ran search(city="Oslo (N)", page=2) next',
        'I ran {"name": "search", "arguments": {"city": "Oslo (N)", "page": 2}} next',
        "I ran {'args': {'city': 'Oslo (N)', 'page': 2}, 'tool': 'search'} next",
        'I ran {\n  "action": "search",\n  "action_input": {"city": "Oslo (N)", "page": 2}\n} next',
    ],
)
def test_calls_are_read_in_the_usual_notations(text):
    calls, prose = calls_in_text(text)
    assert calls == [Call("search", (("city", "Oslo (N)"), ("page", "2")))]
    assert prose.split() == ["I", "ran", "next"]


def test_a_record_with_a_name_is_not_a_call():
    assert calls_in_text('{"name": "Ann", "age": 3}')[0] == []


@pytest.mark.parametrize(
    ("feedback", "fact"),
    [
        ("Got: pay(to=1, sum=5)\nExpected: pay(to=1, sum=6)", "wrong sum argument"),
        ("Expected pay(to=1) but got look(at=1)", "left out an expected call"),
        ("Expected: pay(to=1)", "made no tool call"),
        ("Got: pay(to=1)\nmail(to=1)\nExpected: pay(to=1)", "made calls beyond those expected"),
        ("Got: pay(to=2)\npay(to=2)\nExpected: pay(to=1)", "repeated an identical call"),
        ("Said refund, expected exchange.", "expected exchange"),
    ],
)
def test_what_was_done_is_compared_with_what_was_expected(feedback, fact):
    assert traits(read(feedback))[0] == fact


def test_a_trace_gives_its_errors_and_the_shape_of_its_calls():
    error = {"role": "tool", "content": [{"type": "text", "text": "Error: user not found"}]}
    found = read(trace=[calling("find", a=1), error, calling("find", a=1), error])
    assert (found.summary(), traits(found)) == ("Error: user not found", ["repeated an identical call"])


def test_a_plain_log_stands_in_for_missing_feedback():
    found = read(trace="The agent gave up at the login page.")
    assert (found.messages, found.traits) == (("The agent gave up at the login page",), ())


@pytest.mark.parametrize(
    "feedback",
    [
        "The expected label is billing.",
        "Expected label is billing.",
        "Wrong. The correct answer is 'billing'.",
        "Gold label: billing",
        "The correct one is billing.",
        '{"expected": "billing"}',
    ],
)
def test_ways_to_name_the_expected_value_read_alike(feedback):
    assert read(feedback) == read(expected="billing")
    assert traits(read(feedback)) == ["expected billing"]


@pytest.mark.parametrize(
    ("output", "expected", "trait"),
    [
        ('{"a": 1}', '{"a": 1, "b": 2}', "a key is missing"),
        ('{"a": 1, "b": 2}', "{'a': 1}", "a key is unexpected"),
        ('{"b": 1}', '{"a": 1}', "a key has another name than expected"),
        ('{"a": "1"}', '{"a": 1}', "a value has the wrong type"),
        ('```json\n{"a": [1]}\n```', '{"a": [1, 2]}', "a list has too few items"),
        ("[2, 1]", "[1, 2]", "items are in the wrong order"),
        ('{"a": {"city": "Oslo"}}', '{"a": {"city": "Rome"}}', "wrong city"),
        ('{"a": 1', '{"a": 1}', "the output does not parse"),
        ('Sure: {"a": 1}', '{"a": 1}', "the output has text around its structure"),
        ("refund", "billing", "expected billing"),
        ("Billing.", "billing", "only case, spacing or punctuation differs"),
        ("It is Paris", "Paris", "the expected value comes with extra text"),
        ("1,200", "12", "a number is off by a power of ten"),
        ("3.14", "3.14159", "a number is rounded differently"),
        ("", "yes", "gave no output"),
    ],
)
def test_an_output_is_compared_with_its_expected_value_in_fields_or_in_feedback(output, expected, trait):
    found = read(output=output, expected=expected)
    assert traits(found) == [trait]
    assert read(f"Prediction: {output}\nReference: {expected}") == found


@pytest.mark.parametrize(
    "feedback",
    [
        "The field 'city' is required.\nReply: [find(town='Oslo')]\nExpected: {'find': {'city': 'Oslo'}}",
        "Verdict: The field `zip` is required.\n\n" + "I cannot see why.\nWhat a day.\n" * 9,
        json.dumps(["The field 'age' is required."]),
        json.dumps({"reason": "The field 'age' is required.", "output": "Hello there"}),
        "def area(side):\n    if not side:\n        return 0\nsize = area(2)\nThe field 'side' is required.",
        "It reads well. However, The field 'x' is required.",
    ],
)
def test_a_checkers_message_outranks_what_is_around_it(feedback):
    assert read(feedback).messages[0] == "The field … is required"


def test_a_logs_error_outranks_the_rest():
    log = ["$ ./build", *["Fetching parts"] * 9, "Result: 3", "[ERROR] The linker broke", "Bye", "Exit code 137."]
    found = read("\n".join(log))
    assert found.messages[0] == "[ERROR] The linker broke"


def test_an_explanation_that_only_repeats_the_answer_explains_nothing():
    found = read("Expected: Oslo\nAnswered: it must be rome\nScorer: It must be Rome")
    assert found == read(output="it must be rome", expected="Oslo")


def test_a_trait_quotes_no_piece_of_a_key(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "Hunter-Two-Hunter")
    found = read(output="use Hunter-Two-Hunter", expected="ask")
    assert found.traits
    assert "hunter" not in found.to_json().lower()


FRAGMENTS = st.sampled_from(["f(a=", '{"name": "x"', '"args":', ")", "}", "{", "\n", '"', "expected ", "\ud800", "7"])
FRAGMENTS |= st.sampled_from(["\nExpected: ", "\nOutput: ", "[", "]", "…", "\ue000", "\ue001", "got ", ". ", "wrong"])
TEXT = st.lists(FRAGMENTS | st.text(max_size=8), max_size=12).map("".join)
KEYS = st.sampled_from(["role", "content", "tool_calls", "function", "name", "arguments", "messages", "text"])
JSON = st.recursive(
    st.none() | st.integers() | TEXT | st.sampled_from(["assistant", "tool"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


@settings(deadline=None, max_examples=150)
@given(TEXT, TEXT, JSON, JSON, JSON)
def test_any_failure_has_symptoms_that_can_be_stored_and_named(feedback, task, trace, output, expected):
    found = read(feedback, task, trace, output=output, expected=expected)
    assert Symptoms.from_json(found.to_json()) == found
    group = [Observed(found, 1, ())], Features({}, {}), Passes()
    name = name_group(*group, ())
    assert 0 < len(name.label) <= 90
    assert bears_out(found, name.claim) or not found.statements()
    " ".join(found.statements()).encode()
