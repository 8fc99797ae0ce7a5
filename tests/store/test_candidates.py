"""A stored harness is the text that ran, whatever the environment, and holds no key."""

import json
import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.core.errors import InputError
from curricle.core.records import SEED, digest
from curricle.core.secrets import redact
from curricle.store.candidates import CandidateTable
from curricle.store.database import Database

KEY = "madeup12" * 3
SHAPED, EXAMPLE = "sk-" + "unknown1" * 3, "sk-" + "example1" * 3
SEED_HARNESS = {"prompt": f"Send {KEY} or {SHAPED} to reset a password.", f"{KEY}.txt": "Help."}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr("curricle.core.secrets._given", {})
    monkeypatch.setenv("MY_API_KEY", KEY)
    monkeypatch.setenv("POSTGRES_PASSWORD", "password")


def dump(database):
    tables = ("texts", "text_gaps", "candidates")
    return repr([tuple(row) for table in tables for row in database.query(f"SELECT * FROM {table}")])


PIECES = [KEY, SHAPED, EXAMPLE, "password", "[secret:MY_API_KEY]", "[secret]", "Bearer ", *"\ud800\r\n\0 ?é😀"]


@settings(deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_a_harness_reads_back_exactly_in_another_environment(text):
    harness = {**SEED_HARNESS, "prompt": text, "new \udc80": text[::-1]}
    with Database.write(None, "search") as database:
        CandidateTable(database, SEED_HARNESS).add("c-1", SEED, 1, harness)
        assert KEY not in dump(database)
        with mock.patch.dict(os.environ, {"MY_API_KEY": "another-key-1", "NEW_TOKEN": EXAMPLE}):
            assert CandidateTable(database, SEED_HARNESS).harness("c-1") == harness


def test_the_seeds_keys_stay_out_also_once_their_variables_are_gone(monkeypatch):
    with Database.write(None, "search") as database:
        CandidateTable(database, SEED_HARNESS).add(SEED, None, 0, SEED_HARNESS)
        monkeypatch.delenv("MY_API_KEY")
        CandidateTable(database, SEED_HARNESS).add("c-1", SEED, 1, {"prompt": f"Now {SHAPED} and {KEY}."})
        assert KEY not in dump(database) and SHAPED not in dump(database)
        assert "Now [secret] and [secret:MY_API_KEY]." in dump(database)
        with pytest.raises(InputError, match="seed harness has changed"):
            CandidateTable(database, {"prompt": "Another."}).harness("c-1")


def test_a_new_key_is_refused_but_a_new_variable_does_not_make_old_text_one(monkeypatch):
    with Database.write(None, "search") as database:
        table = CandidateTable(database, {"prompt": "Help."})
        with pytest.raises(InputError, match="MY_API_KEY"):
            table.add("c-0", SEED, 1, {"prompt": KEY})
        table.add("c-1", SEED, 1, {"prompt": "Sort by created_at."})
        monkeypatch.setenv("SORT_KEY", "created_at")
        table.add("c-2", "c-1", 2, {"prompt": "Always sort by created_at."})
        assert table.harness("c-2") == {"prompt": "Always sort by created_at."}
        assert KEY not in dump(database)


def test_a_run_that_stored_no_modes_takes_the_seeds_and_a_later_change_is_refused():
    plain, mode = {"tool.sh": "echo 0"}, {"tool.sh//mode": '{"executable": true}'}
    with Database.write(None, "search") as database:
        table = CandidateTable(database, plain)
        for name, harness in {SEED: plain, "c-1": {"tool.sh": "echo 1"}, "c-2": {"other.sh": "echo 2"}}.items():
            table.add(name, None, 0, harness)
        database.query("DELETE FROM meta WHERE key = 'has_modes'")
        table = CandidateTable(database, plain | mode)
        assert [table.harness("c-1"), table.harness("c-2")] == [{"tool.sh": "echo 1"} | mode, {"other.sh": "echo 2"}]
        table.add("c-3", "c-1", 1, {"tool.sh": "echo 3"})
        assert CandidateTable(database, plain | mode).harness("c-3") == {"tool.sh": "echo 3"}
        with pytest.raises(InputError, match=r"'tool\.sh' has another executable bit"):
            CandidateTable(database, plain)


def add_as_format_1(database, text, variables, name=None):
    """The patch with variables' values replaced, and the candidate with shapes and surrogates replaced as well."""
    name, concealed = name or f"c-{digest({'prompt': text}, 10)}", text
    for variable, value in variables.items():
        concealed = concealed.replace(value, f"[secret:{variable}]")
    redacted = redact(concealed).encode("utf-8", "replace").decode()
    database.query("INSERT OR IGNORE INTO texts VALUES (?, ?)", [digest(redacted, 32), redacted])
    components = json.dumps({"prompt": digest(redacted, 32)})
    database.query("INSERT INTO candidates VALUES (?, NULL, 0, ?)", [name, components])
    database.query("INSERT INTO redacted_candidates VALUES (?)", [name])
    if name != SEED:
        patch = json.dumps({"changed": {"prompt": concealed}})
        database.query("INSERT INTO journal (kind, key, value, usd) VALUES ('patch', ?, ?, 0)", [name, patch])
    return name


@pytest.mark.parametrize(
    ("seed", "text", "variables"),
    [
        ("Help.", f"Like {EXAMPLE} \ud800", {}),
        (f"Send {KEY}.", f"Always send {KEY}!", {"OLD_KEY": KEY}),
        ("Help.", "Help with a password.", {"GONE_PASSWORD": "password"}),
        ("Help.", "Help with an elephant.", {"STILL_SET_TOKEN": "elephant"}),
    ],
)
def test_a_harness_of_format_1_is_recovered_for_good(monkeypatch, seed, text, variables):
    monkeypatch.delenv("MY_API_KEY")
    monkeypatch.setenv("STILL_SET_TOKEN", "elephant")
    with Database.write(None, "search") as database:
        add_as_format_1(database, seed, variables, SEED)
        add_as_format_1(database, text.replace("example1", "example2") + "?", variables)
        name = add_as_format_1(database, text, variables)
        assert CandidateTable(database, {"prompt": seed}).harness(name) == {"prompt": text}
        monkeypatch.delenv("STILL_SET_TOKEN")
        assert CandidateTable(database, {"prompt": seed}).harness(name) == {"prompt": text}
        assert KEY not in dump(database)


def test_a_key_that_format_1_put_into_a_harness_is_not_put_back(caplog):
    with Database.write(None, "search") as database:
        name = add_as_format_1(database, f"Avoid {KEY}.", {"MY_API_KEY": KEY})
        assert CandidateTable(database, {"prompt": "Help."}).harness(name) == {"prompt": "Avoid [secret:MY_API_KEY]."}
    assert "without the value of MY_API_KEY" in caplog.text
