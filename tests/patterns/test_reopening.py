"""A book carries on from the store, at a cost that does not grow."""

import json
import random
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from curricle.core.records import Trial
from curricle.patterns import offline
from curricle.patterns.book import PatternBook
from curricle.patterns.editor import PatternEditor
from curricle.patterns.views import PatternViews
from curricle.store import patterns as tables
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

FAULTS = ["The tool timed out", "The reply was not valid JSON", "The price is in another currency", "It was rude"]
WORDS = ["amber", "basil", "cedar", "delta", "ember", "fern", "garnet", "hazel", "iris", "jade", "kelp", "lotus"]


def open_book(database, embedder="text"):
    return PatternBook(database, StoredJournal(database), embedder=embedder)


def failure(name, rng):
    feedback = rng.choice(
        [
            f"{rng.choice(FAULTS)} near {' '.join(rng.sample(WORDS, 2))}.",
            "\n".join(rng.sample(FAULTS, rng.randint(1, 2))),
            f"Expected {rng.choice(WORDS[:3])}, got {rng.choice(WORDS[3:])}.",
        ]
    )
    return Trial(name, f"s{rng.randrange(30)}", 0, "", feedback)


def edit(database, book, rng):
    editor, members = PatternEditor(database), {p: m for p, m in book.registry.members().items() if len(m) > 1}
    if len(members) > 1:
        one, other = rng.sample(sorted(members), 2)
        edits = [
            lambda: editor.merge([one, other]),
            lambda: editor.split(one, members[one][:1]),
            lambda: editor.tag([one], members[other][:1], replace=True),
            lambda: editor.mute([one]),
        ]
        rng.choice(edits)()


def play(seed, reopen_at):
    """Each step's assignments, and what is stored in the end."""
    rng, history, known = random.Random(seed), [], {}
    with Database.write(None, "search") as database:
        book = open_book(database)
        for step in range(25):
            if step > 10 and rng.random() < 0.2:
                edit(database, book, rng)
            if step in reopen_at:
                book = open_book(database)
            book.apply_edits(None)
            failures = [failure(f"{step}-{n}", rng) for n in range(rng.randint(1, 4))]
            book.add(failures, step, [Trial("", "", 1, "", FAULTS[3])] * rng.randint(0, 1))
            known |= {name: book.patterns_of(name) for name in [*book.take_moved(), *(each.id for each in failures)]}
            assert known == {name: book.patterns_of(name) for name in book.registry.evidence}
            book.save()
            history.append((dict(known), [(pattern.id, pattern.label) for pattern in book.patterns()]))
        return history, PatternViews(database).export()


@settings(deadline=None, max_examples=10)
@given(st.integers(0, 10**6), st.sets(st.integers(1, 24), min_size=3), st.sampled_from([15, 1000]))
@example(9142, {1, 2, 3}, 1000)
def test_a_reopened_book_goes_on_as_an_unbroken_one_and_reports_every_move(seed, reopen_at, most):
    with patch.multiple(offline, MAX_EXEMPLARS=most, _ALWAYS_CLUSTERED=5):
        assert play(seed, reopen_at) == play(seed, ())


def test_another_embedder_moves_nothing_and_still_finds_the_patterns():
    rng = random.Random(0)
    with Database.write(None, "search") as database:
        book = open_book(database)
        book.add([Trial("slow", "s", 0, "", FAULTS[0]), *(failure(str(n), rng) for n in range(20))], 1)
        book.save()
        before = {name: book.patterns_of(name) for name in book.registry.evidence}
        book = open_book(database, "onnx")
        book.add([Trial("late", "t", 0, "", f"{FAULTS[0]} again"), *(failure(f"+{n}", rng) for n in range(20))], 2)
        assert before == {name: book.patterns_of(name) for name in before}
        assert book.patterns_of("late") == before["slow"]


def test_patterns_of_format_1_attract_their_like():
    signs = [[f"{FAULTS[0]}.", [], 0.12], ["", ["repeated an identical call"], 0.7]]
    loop = [{"role": "assistant", "tool_calls": [{"function": {"name": "look"}}]}] * 2
    with Database.write(None, "search") as database:
        for name, feedback, old in zip("ab", [f"{FAULTS[0]}.", ""], signs, strict=True):
            tables.put(database, "patterns", [(f"p{name}", name, "", 1, "active", 0, "null", None, 0)])
            tables.put(database, "evidence", [(name, name, "seed", "pre_patch", 1, f"p{name}", None)])
            tables.put(database, "failures", [(name, 0, "", feedback, "", "offline", json.dumps(old))])
        book = open_book(database)
        book.add([Trial("c", "c", 0, "", f"{FAULTS[0]} after 9 s."), Trial("d", "d", 0, trace=loop)], 2)
        assert [book.patterns_of(name) for name in "abcd"] == [["pa"], ["pb"], ["pa"], ["pb"]]
        assert [pattern.label for pattern in book.patterns()] == ["a", "b"]


def test_the_work_of_clustering_does_not_grow_with_the_failures_before():
    rng, pairs, cluster = random.Random(0), [0, 0, 0], offline.cluster

    def counting(similarity, counts):
        pairs[step // 100] += similarity.size
        return cluster(similarity, counts)

    with Database.write(None, "search") as database, patch.multiple(offline, MAX_EXEMPLARS=60, cluster=counting):
        book = open_book(database)
        for step in range(300):
            book.add([failure(f"{step}-{n}", rng) for n in range(2)], step)
    assert 0 < pairs[2] <= 1.5 * pairs[1]
