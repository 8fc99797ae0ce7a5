"""A model reviews whole groups, and reads single failures only where their traces are all there is."""

import pytest
from scripted_server import Reply, ScriptedServer, judge, shown

from curricle.core.records import Trial
from curricle.patterns.book import PatternBook
from curricle.patterns.editor import PatternEditor
from curricle.patterns.ingest import Ingest
from curricle.patterns.views import PatternViews
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

SLOW, HUNG, JSON = "The tool timed out", "Nothing came back for ages", "The reply was not valid JSON"


def failures(feedback, start=0):
    return [Trial(str(n), f"s{n}", 0, "", text) for n, text in enumerate(feedback, start)]


def naming(label_of, same):
    return lambda request: {"label": label_of(str(shown(request))), "mistakes": "same" if same else "unrelated"}


def by_cause(text):
    return "Wrote broken JSON" if "JSON" in text else "Waited on a slow tool"


def found(database):
    return {each["label"]: each["failures"] for each in PatternViews(database).summaries()}


@pytest.fixture
def database():
    with Database.write(None, "ingest") as opened:
        yield opened


def ingest(database, server, trials):
    return Ingest(database, embedder="text", model=server.model()).run(trials)


def test_calls_go_by_the_pattern_and_later_failures_cost_none(database):
    with ScriptedServer(naming(by_cause, False)) as server:
        ingest(database, server, failures([SLOW, JSON] * 150))
        ingest(database, server, failures([SLOW, JSON] * 5, start=300))
    assert found(database) == {"Waited on a slow tool": 155, "Wrote broken JSON": 155}
    assert len(server.requests) == 2


@pytest.mark.parametrize(("same", "sizes"), [(True, [12, 5]), (False, [6, 6, 5])])
def test_groups_merge_if_named_alike_unless_found_unrelated(database, same, sizes):
    with ScriptedServer(naming(by_cause, same)) as server:
        ingest(database, server, failures([SLOW, HUNG] * 6 + [JSON] * 5))
    assert list(found(database).values()) == sizes


def test_a_pattern_that_a_person_named_is_left_alone(database):
    Ingest(database, embedder="text").run(failures([SLOW] * 3))
    PatternEditor(database).rename(PatternViews(database).ids()[0], "Waited on a tool")
    with ScriptedServer(naming(by_cause, True)) as server:
        ingest(database, server, failures([SLOW, HUNG] * 2, start=3))
    assert found(database) == {"Waited on a tool": 5, "Waited on a slow tool": 2}


def test_a_models_label_outlasts_regrouping_and_reopening(database):
    with ScriptedServer(naming(by_cause, False)) as server:
        for step in range(8):
            book = PatternBook(database, StoredJournal(database), embedder="text", model=server.model())
            book.add(failures([f"{SLOW} {'again ' * step}", JSON], start=2 * step), step)
            book.save()
    assert found(database) == {"Waited on a slow tool": 8, "Wrote broken JSON": 8}
    assert len(server.requests) == 2


def test_without_an_answer_the_offline_patterns_stand_and_the_record_says_why(database):
    with ScriptedServer([Reply("no JSON here")]) as server:
        tally = ingest(database, server, failures([SLOW, JSON] * 3))
    assert (found(database), tally.model_fallbacks) == ({SLOW: 3, JSON: 3}, 6)
    assert all("model failed" in each["judge"] for each in PatternViews(database).export()["failures"])


def test_a_failure_with_only_a_trace_is_read_by_itself(database):
    trace = [{"role": "assistant", "content": "I give up."}]
    with ScriptedServer(judge) as server:
        ingest(database, server, [Trial("t", "t", 0, "", "", trace), *failures(["slow: a tool hung"] * 2)])
    assert found(database) == {"Slow": 2, "no feedback": 1}
    assert sum("I give up" in str(request) for request in server.requests) == 1
