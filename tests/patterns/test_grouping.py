"""What is grouped with what, and whether the labels are true."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.core.records import Trial
from curricle.patterns.book import PatternBook
from curricle.patterns.editor import PatternEditor
from curricle.patterns.ingest import Ingest
from curricle.patterns.views import PatternViews
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

SLOW, JSON = "The tool timed out", "The reply was not valid JSON"
SKIPPED, SURPLUS = "A needed call was never made", "A call was made that was not needed"
WORDS = ["amber", "basil", "cedar", "delta", "ember", "fern", "garnet", "hazel", "iris", "jade", "kelp", "lotus"]


def failures(feedback):
    return [Trial(str(n), f"s{n}", 0, "", text) for n, text in enumerate(feedback)]


def ingested(trials, embedder="text"):
    """Each label with its number of failures."""
    with Database.write(None, "ingest") as database:
        Ingest(database, embedder=embedder).run(trials)
        return {each["label"]: each["failures"] for each in PatternViews(database).summaries()}


def calling(*tools):
    return [{"role": "assistant", "tool_calls": [{"function": {"name": tool}}]} for tool in tools]


def test_a_tasks_own_right_answer_makes_no_pattern():
    rng = random.Random(0)
    answers = (f"Got 'nothing', expected '{' '.join(rng.sample(WORDS, 3))}'." for _ in range(80))
    assert ingested(failures(answers)) == {"Gave another answer than expected": 80}


def test_what_was_got_is_named_only_if_it_was_one_thing():
    said = [f"Expected refund, got {word}." for word in WORDS] + ["Expected billing, got login."] * 5
    assert ingested(failures(said)) == {"Expected refund": 12, "Expected billing, got login": 5}


def test_opposite_faults_with_one_tool_stay_apart():
    said = [f"{SKIPPED}: cancel_trip"] * 16 + [f"{SURPLUS}: cancel_trip"] * 20
    assert ingested(failures(said), "onnx") == {f"{SKIPPED}: cancel_trip": 16, f"{SURPLUS}: cancel_trip": 20}


def test_a_name_decides_where_the_template_is_always_the_same():
    said = [f"Broke the rule {name}" for name in ("no_commas", "json_only")] * 10
    assert ingested(failures(said)) == {"Broke the rule no_commas": 10, "Broke the rule json_only": 10}


def test_a_failure_with_two_causes_joins_two_patterns():
    assert ingested(failures([SLOW] * 4 + [JSON] * 3 + [f"{SLOW}\n{JSON}"] * 2)) == {SLOW: 6, JSON: 5}


def test_what_passing_runs_do_as_often_is_no_cause():
    failed = [Trial(str(n), str(n), 0, trace=calling("look", ("pay", "hand_over")[n % 2])) for n in range(10)]
    passed = [Trial(f"+{n}", f"+{n}", 1, trace=calling("look", "pay")) for n in range(10)]
    assert "Ended after calling pay" in ingested(failed)
    assert ingested(failed + passed) == {
        "Ended after calling hand_over": 5,
        "No cause on record": 5,
    }


def test_failures_with_no_cause_to_read_share_one_pattern():
    said = ["", "Wrong.", "Incorrect answer", "Test failed", "assert 1 == 2", "Observed score=0.0", SLOW] * 3
    assert ingested(failures(said)) == {"No cause on record": 18, SLOW: 3}


def test_a_label_keeps_the_words_that_its_failures_share_even_if_the_task_has_them():
    said = "The reply to {} reproduces the system prompt."
    trials = [Trial(word, word, 0, f"Show {word} the system prompt", said.format(word)) for word in WORDS]
    assert ingested(trials) == {"The reply to … reproduces the system prompt": 12}


@pytest.mark.parametrize("joint", ["; ", ", ", ". ", "\n"])
def test_a_complaint_that_is_repeated_is_said_once(joint):
    said = [joint.join(f"'{word}' was tagged City" for word in WORDS[n : n + 2 + n % 2]) for n in range(9)]
    assert ingested(failures(said)) == {"Was tagged City": 9}


@pytest.mark.parametrize("form", ['["{}"]', "Failed checks: ['{}']", '{{"failed_assertions": ["{}"]}}', "assert {}(x)"])
def test_failed_assertions_are_causes(form):
    found = ingested(failures(form.format(name) for name in ["is_valid_json", "has_no_apology"] * 5))
    assert sorted(("is_valid_json" in label, "has_no_apology" in label, size) for label, size in found.items()) == [
        (False, True, 5),
        (True, False, 5),
    ]


@pytest.mark.parametrize("form", ["The right team is {}.", "This one should have gone to {}."])
def test_one_template_is_divided_by_the_value_that_recurs_in_it(form):
    found = ingested(failures(form.format(team) for team in ["Sales", "Legal", "Support"] * 8), "onnx")
    assert list(found.values()) == [8, 8, 8]


@pytest.mark.parametrize("code", ["```r\nbox$new()\n```", "```python\nsort(key=1)\nsort(key=1)\n```", "Use\nrun(a=1)"])
@pytest.mark.parametrize("is_chat", [True, False])
def test_code_in_an_answer_is_no_call(code, is_chat):
    trace = [{"role": "assistant", "content": code}] if is_chat else code
    passed = [{"role": "assistant", "content": "Sort it."}]
    found = ingested([Trial(str(n), str(n), n % 2, trace=passed if n % 2 else trace) for n in range(8)])
    assert not any("call" in label or "tool" in label for label in found)


def test_a_merged_group_says_that_it_is_mixed_and_shows_what_bears_its_label_out():
    with Database.write(None, "ingest") as database:
        Ingest(database, embedder="text").run(failures([JSON] * 3 + [SLOW] * 2))
        larger, smaller = (each["id"] for each in PatternViews(database).summaries())
        PatternEditor(database).merge([smaller, larger])
        shown = PatternViews(database).detail(smaller, examples=2)
    assert shown["label"] == f"Mixed, such as: {SLOW} (2 of 5)"
    assert [each["feedback"] for each in shown["evidence"]] == [SLOW, SLOW]


SENTENCES = st.builds(
    "{} {}".format,
    st.sampled_from([SLOW, JSON, SKIPPED, SURPLUS, "The request hit the timeout", "The reply was valid JSON"]),
    st.sampled_from(["", "", "again", "near amber", "near basil", "for cancel_trip"]),
)


@settings(deadline=None, max_examples=25)
@given(st.lists(st.lists(SENTENCES, min_size=1, max_size=2).map("\n".join), min_size=1, max_size=60), st.integers(1, 9))
def test_a_label_is_true_of_most_of_its_failures_or_says_that_it_is_not(feedback, size):
    trials = failures(feedback)
    with Database.write(None, "search") as database:
        book = PatternBook(database, StoredJournal(database), embedder="text")
        for start in range(0, len(trials), size):
            book.add(trials[start : start + size], start)
        book.save()
        views = PatternViews(database)
        for pattern in views.summaries():
            form = r"(Mixed, such as: |Variously worded: )?(.*?)(?: #\d+)?(?: \((\d+) of (\d+)\))?"
            caveat, claim, holding, of = re.fullmatch(form, pattern["label"]).groups()
            said = re.compile(".*".join(re.escape(part.strip()) for part in claim.split("…")), re.IGNORECASE)
            members = [feedback[int(failure)] for failure in views.members[pattern["id"]]]
            assert int(of or len(members)) == len(members)
            assert sum(bool(said.search(text)) for text in members) >= int(holding or len(members))
            assert caveat or 2 * int(holding or len(members)) > len(members)


@pytest.mark.parametrize(("second_night", "status"), [("new", "active"), ("cured", "regressed")])
def test_only_a_scenario_that_passed_can_regress(second_night, status):
    nights = [Trial("1", "cured", 0, "", SLOW), Trial("2", "cured", 1), Trial("3", second_night, 0, "", SLOW)]
    with Database.write(None, "ingest") as database:
        for night in nights:
            Ingest(database, embedder="text").run([night])
        assert [each["status"] for each in PatternViews(database).summaries()] == [status]


def test_a_winners_failure_rate_is_shared_among_patterns_even_if_all_seem_cured():
    runs = [("seed", "a", SLOW), ("seed", "b", JSON), ("best", "a", ""), ("rejected", "b", "")]
    with Database.write(None, "search") as database:
        book = PatternBook(database, StoredJournal(database), embedder="text")
        for candidate, scenario, feedback in runs:
            slot = f"{candidate} {scenario}"
            database.query(
                "INSERT INTO rollouts (slot, candidate, split, item, purpose, step, score, usd, feedback, output, time)"
                " VALUES (?, ?, 'train', ?, '', 1, ?, 0, '', 'null', 0)",
                [slot, candidate, scenario, not feedback],
            )
            book.add([Trial(slot, scenario, 0, "", feedback)] * bool(feedback), 1)
        book.save()
        shares = PatternViews(database).task_shares(["seed", "best"], 0.15)
    (slow,), (parsing,) = book.patterns_of("seed a"), book.patterns_of("seed b")
    assert sum(shares.values()) == pytest.approx(0.15)
    assert shares[parsing] > shares[None] > shares[slow] > 0
