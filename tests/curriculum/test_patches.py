"""What is kept of a patch, and what it is charged."""

import pytest

from curricle import Settings
from curricle.core.errors import InputError, Outage
from curricle.core.records import SEED
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.patches import Patches, priced
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.store.database import Database

PARENT = {"prompt": "Help.", "old": "Unused."}
BRIEF = Brief(1, SEED, PARENT, [], [], "a test")


@pytest.fixture
def database():
    with Database.write(None, "search") as database:
        yield database


def patches_in(database, max_usd=None, **settings):
    settings = Settings(outage_wait=0, **settings)
    ledger = Ledger(database, None, settings, Limits(100, max_usd))
    ledger.register(SEED, PARENT)
    return Patches(ledger, settings)


def paid(database):
    return database.query("SELECT total(usd) FROM journal")[0][0]


def test_a_patch_reads_back_exactly_in_another_environment(database, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "madeup12" * 3)
    harness = {"prompt": f"Never say [secret:MY_API_KEY] or sk-{'example1' * 3}.\r\n\ud800", "new": ""}
    patch = Patch(harness, 0.5, "Why.", components=("prompt",), untried=("old",))
    assert patches_in(database).get(BRIEF, lambda *_: patch) == patch
    monkeypatch.setenv("OTHER_TOKEN", "example1")
    assert patches_in(database).get(BRIEF, None) == patch


def test_a_patch_that_is_written_already_is_charged_even_past_the_ceiling(database):
    patch = Patch({"prompt": "Help more."}, 50.0)
    assert patches_in(database, max_usd=5, usd_per_patch=10).record(BRIEF, patch) == patch
    assert paid(database) == 50


def test_tries_that_failed_are_charged(database):
    def outage(*_):
        raise priced(Outage("Down."), 2.0)

    tries = iter([outage, outage, lambda *_: Patch({"prompt": 7}, 3.0)])
    with pytest.raises(InputError, match="not text"):
        patches_in(database).get(BRIEF, lambda *given: next(tries)(*given))
    assert paid(database) == 7


def test_a_call_that_a_retry_reads_back_is_priced_once(database):
    outages = [Outage("Down.")]

    def propose(brief, journal):
        journal.once("model call", "first", lambda: ("reply", 1.0))
        if outages:
            raise outages.pop()
        return Patch(None)

    assert patches_in(database).get(BRIEF, propose).usd == paid(database) == 1
