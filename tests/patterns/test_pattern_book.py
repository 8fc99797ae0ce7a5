import random
from dataclasses import replace

import numpy as np
import pytest
from scripted_server import Reply, ScriptedServer, judge
from sklearn.metrics import adjusted_mutual_info_score

from curricle.core.records import Rating, Trial
from curricle.patterns.book import PatternBook
from curricle.patterns.clustering import cluster
from curricle.patterns.editor import PatternEditor
from curricle.patterns.views import PatternViews
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

CAUSES = [
    ["the {} tool timed out after 30 seconds", "the {} request hit the timeout"],
    ["the {} reply was not valid JSON", "could not parse the {} output as JSON"],
    ["the {} price was in the wrong currency", "the {} total was not converted to the right currency"],
]


def stream(count, seed=0):
    rng, failures = random.Random(seed), []
    for number in range(count):
        app = rng.choice(["hotel", "pharmacy", "playlist", "flight"])
        feedback = rng.choice(CAUSES[number % 3]).format(app)
        failures.append(Trial(f"f{number}", f"s{number}", 0, f"Use the {app} app", feedback, None, "c0", "pre_patch"))
    return failures


def open_book(database, **options):
    return PatternBook(database, StoredJournal(database), **{"embedder": "onnx", **options})


def feed(book, failures, size=2, first_step=1):
    for start in range(0, len(failures), size):
        book.add(failures[start : start + size], first_step + start // size)
        book.save()
    return [book.patterns_of(failure.id)[0] for failure in failures]


@pytest.fixture
def database():
    with Database.write(None, "search") as opened:
        yield opened


@pytest.mark.parametrize("count", [6, 15, 60])
def test_paraphrases_are_grouped_by_cause_and_not_by_topic_from_the_first_failures(database, count):
    found = feed(open_book(database), stream(count))
    assert adjusted_mutual_info_score([number % 3 for number in range(count)], found) == pytest.approx(1)


@pytest.mark.parametrize("groups", [1, 3, 12])
def test_the_number_of_groups_is_found(groups):
    rng = np.random.default_rng(groups)
    truth = np.arange(120) % groups
    vectors = rng.normal(size=(groups, 200))[truth] + 0.7 * rng.normal(size=(120, 200))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = [list(range(group, 120, groups)) for group in range(groups)]
    assert cluster(vectors @ vectors.T, np.ones(120)) == expected


def test_with_one_verdict_for_all_the_calls_decide(database):
    def trace(*tools):
        return [{"role": "assistant", "tool_calls": [{"function": {"name": tool}}]} for tool in tools]

    traces = [trace("look", "look", "look"), trace("look", "hand_over")] * 4
    book = open_book(database)
    found = feed(book, [Trial(str(n), str(n), 0, "", "Task failed.", each) for n, each in enumerate(traces)], size=8)
    assert found == found[:2] * 4
    assert {p.label for p in book.patterns()} == {"Repeated an identical call", "Ended after calling hand_over"}


def test_every_id_ever_given_still_names_a_live_pattern(database):
    book, given = open_book(database), set()
    for step, failure in enumerate(stream(30, seed=3)):
        book.add([failure], step)
        given.update(book.patterns_of(failure.id))
    assert {book.resolve(pattern) for pattern in given} == {pattern.id for pattern in book.patterns()}
    assert all(book.registry.members().values())


def test_a_book_keeps_the_records_of_its_patterns(database):
    book = open_book(database)
    (pattern, *_) = feed(book, stream(12))
    book.observe(pattern, 1, "s0", "c0", True)
    book.record_pull(pattern, 2, ["s0"], "c1", "accepted", "cured")
    book.rate(pattern, 2, Rating(1, 1, 1, 0), "model", 0.5)
    book.set_status(pattern, 2, "resolved")
    book.save()
    open_book(database).save()
    stored = PatternViews(database).export()
    assert [len(stored[part]) for part in ("failures", "observations", "history", "ratings")] == [12, 1, 1, 1]


def test_edits_show_at_once_but_reach_the_search_only_when_it_asks(database):
    book = open_book(database)
    (pattern, *_) = feed(book, stream(6))
    PatternEditor(database).rate(pattern, Rating(1, 1, 1, 0))
    PatternEditor(database).decide("pull", pattern, "mine")
    book.save()
    assert PatternViews(database).summary(pattern)["rating"]["priority"] == 1
    assert book.registry.patterns[pattern].manual_rating is None

    assert book.apply_edits(1) == []
    assert book.registry.patterns[pattern].manual_rating == Rating(1, 1, 1, 0)
    assert [(d.action, d.pattern, d.reason) for d in book.apply_edits(2)] == [("pull", pattern, "mine")]
    assert book.apply_edits(2) == []


def test_regrouping_undoes_no_edit(database):
    book, failures = open_book(database), stream(30)
    timeouts, parsing, currency = feed(book, failures[:9])[:3]
    PatternEditor(database).rename(timeouts, "Slow tools")
    _, apart = PatternEditor(database).split(timeouts, ["f0"], label="Apart")
    PatternEditor(database).merge([parsing, currency])
    book.apply_edits(None)
    later = feed(book, failures[9:], first_step=10)
    assert book.patterns_of("f0") == [apart]
    assert book.patterns_of("f3") == [timeouts]
    assert set(later[1::3] + later[2::3]) == {parsing}
    assert book.registry.patterns[timeouts].label == "Slow tools"


def test_named_patterns_are_exactly_their_names(database):
    book = open_book(database)
    for failure, name in zip(stream(3), ["A", "a", "A"], strict=True):
        book.add_named(failure, name, 1)
    assert {book.registry.patterns[p].label: m for p, m in book.registry.members().items()} == {
        "A": ["f0", "f2"],
        "a": ["f1"],
    }


def test_tags_become_patterns_and_the_untagged_are_grouped_as_ever(database):
    book, failures = open_book(database), stream(9)
    failures[0] = replace(failures[0], tags=("time zone", "retry"))
    failures[1] = replace(failures[1], tags=("time zone",))
    found = feed(book, failures)
    labels = [[book.registry.patterns[each].label for each in book.patterns_of(name)] for name in ("f0", "f1")]
    assert labels == [["time zone", "retry"], ["time zone"]]
    assert found[3:6] == found[6:]
    assert len(set(found)) == 4


def test_a_model_may_give_several_patterns_and_a_failed_answer_falls_back_on_record(database):
    def script(request):
        return Reply("no JSON here") if "garbled" in str(request["messages"]) else judge(request)

    texts = ["slow: x", "rude: y", "slow and rude: z", "garbled: w"]
    with ScriptedServer(script) as server:
        book = open_book(database, embedder="text", model=server.model(), per_failure=True)
        feed(book, [Trial(str(n), str(n), 0, "", text) for n, text in enumerate(texts)], size=1)
    assert book.patterns_of("2") == book.patterns_of("0") + book.patterns_of("1")
    assert book.cause_of("0") == "Caused by slow."
    exported = PatternViews(database).export()
    assert [failure["judge"].split(",")[0] for failure in exported["failures"]] == ["model"] * 3 + ["offline"]
    assert exported["failures"][3]["patterns"]
    assert [pair["scenarios"] for pair in exported["together"]] == [1]


def test_a_graders_long_template_does_not_hide_the_causes(database):
    template = (
        "Validation failed. The judge compared the final state with the oracle solution and rejected this episode. "
        "Reason: {}. See the attached log for the list of matching attempts."
    )
    failures = [Trial(str(n), str(n), 0, "", template.format(CAUSES[n % 3][0].format("app"))) for n in range(9)]
    found = feed(open_book(database), failures, size=9)
    assert len(set(found)) == 3
    assert found == found[:3] * 3


def test_one_scenario_can_fail_in_several_ways(database):
    failures = [Trial(str(n), "same", 0, "", wordings[0].format("app")) for n, wordings in enumerate(CAUSES)]
    assert len(set(feed(open_book(database), failures, size=1))) == 3
