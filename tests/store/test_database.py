"""Opening a run, and what is kept out of it."""

import json
import pickle
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skills import rows

from curricle import Rollout
from curricle.core.errors import OverBudget, StoreError
from curricle.core.secrets import declare_key, redact
from curricle.store import native
from curricle.store.database import FORMAT_VERSION, Database, to_json
from curricle.store.journal import StoredJournal

OPENERS = pytest.mark.parametrize("open_run", [Database.read, lambda folder: Database.write(folder, "search")])


@OPENERS
def test_a_newer_format_is_refused_and_left_alone(open_run, tmp_path):
    Database.write(tmp_path, "search").close()
    rows(tmp_path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (tmp_path / "run.sqlite").read_bytes()
    with pytest.raises(StoreError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade curricle"):
        open_run(tmp_path)
    assert (tmp_path / "run.sqlite").read_bytes() == before


@OPENERS
def test_other_files_are_refused(open_run, tmp_path):
    rows(tmp_path, "CREATE TABLE mine (x)")
    with pytest.raises(StoreError, match="is not a curricle run"):
        open_run(tmp_path)
    (tmp_path / "run.sqlite").write_text("id,score\n" * 100)
    with pytest.raises(StoreError, match="is damaged"):
        open_run(tmp_path)


@pytest.mark.parametrize("given_folder", [".", "runs"])
def test_a_folder_above_a_run_points_to_it(given_folder, tmp_path):
    Database.write(tmp_path / "runs" / "first", "search").close()
    with pytest.raises(StoreError, match=r"no run in.*such as .*first"):
        Database.read(tmp_path / given_folder)


def test_a_broken_entry_is_found_before_a_resume(tmp_path):
    Database.write(tmp_path, "search").close()
    rows(tmp_path, "INSERT INTO journal VALUES ('patch', 'key', '{\"chan', 0)")
    with pytest.raises(StoreError, match=r"is damaged.*journal has a broken entry"):
        Database.write(tmp_path, "search")


def test_a_full_database_says_so_and_keeps_what_it_had(tmp_path):
    with Database.write(tmp_path, "search") as database:
        database.set_meta("kept", 1)
        database.query("PRAGMA max_page_count = 1")
        with pytest.raises(StoreError, match="the disk may be full"), database.transaction():
            database.set_meta("kept", 2)
            database.set_meta("large", "x" * 100_000)
        assert database.meta("kept") == 1


def test_a_reader_sees_the_writer_and_a_closed_run_is_one_file(tmp_path):
    with Database.write(tmp_path, "search") as writer, Database.read(tmp_path) as reader:
        with writer.transaction():
            writer.set_meta("seen", True)
            assert reader.meta("seen") is None
        assert reader.meta("seen") and reader.has_writer()
        assert reader.add_edit("mute", {}) == writer.last_edit()
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_size] == ["run.sqlite"]


def test_the_journal_pays_once_and_never_past_the_ceiling(tmp_path):
    for _ in range(2):
        with Database.write(tmp_path, "search") as database:
            journal = StoredJournal(database, max_usd=1)
            call = pytest.fail if journal.has("chat", "a") else lambda: (["first"], 0.75)
            assert (
                journal.once("chat", "a", call, at_most_usd=0.8) == journal.once("chat", "a", pytest.fail) == ["first"]
            )
            with pytest.raises(OverBudget):
                journal.once("chat", "b", pytest.fail, at_most_usd=0.3)
            assert journal.usd == 0.75


@pytest.mark.parametrize("key", ["12345678", 'pa"ss\\wörd-1', "0123456789abcdef" * 2])
def test_a_key_of_any_shape_is_hidden_without_breaking_the_record(key, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", key)
    value = {"said": f"line\n{key}!", "number": 0.12345678}
    assert json.loads(to_json(value)) == {"said": "line\n[secret:DB_PASSWORD]!", "number": 0.12345678}
    with Database.write(None, "search") as database:
        assert StoredJournal(database).once("patch", "", lambda: (value, 0.0)) == json.loads(to_json(value))
        assert key not in json.loads(database.query("SELECT value FROM journal")[0][0])["said"]
    for container in (list, tuple):
        assert set(native.unpack(native.pack(container([key])))[0]) == {"*"}


def test_a_key_passed_as_an_argument_is_hidden_too(monkeypatch):
    monkeypatch.setattr("curricle.core.secrets._given", {})
    declare_key("api_key", "an-argument-key")
    declare_key("api_base", "http://127.0.0.1")
    assert redact("an-argument-key at http://127.0.0.1") == "[secret:api_key-1] at http://127.0.0.1"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(deadline=None, max_examples=50)
@given(JSON)
def test_plain_values_round_trip_and_need_no_pickle(value):
    value = [value, "task-force-1234567890-1234567890"]
    assert json.loads(to_json(value)) == native.unpack(native.pack(value)) == value
    assert not zlib.decompress(native.pack(value)).startswith(pickle.PROTO)


def test_an_adapters_object_from_an_earlier_release_still_loads():
    # What f4a2b06 stored for a trajectory of Rollout(0.5, "late").
    stored = bytes.fromhex(
        "80049566000000000000008c116375727269636c652e5f7265636f726473948c07526f6c6c6f75749493942981947d94288c0573"
        "636f726594473fe00000000000008c08666565646261636b948c046c617465948c066f7574707574944e8c057472616365944e8c"
        "03757364944e75622e"
    )
    assert native.unpack(zlib.compress(stored)) == Rollout(0.5, "late")
