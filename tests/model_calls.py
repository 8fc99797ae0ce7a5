"""A small judgment to ask a scripted server for."""

from pydantic import Field

from curricle.llm.chat import Answer, ChatClient
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

GOOD = {"pick": "a", "confidence": 0.5}
PRICES = {"usd_per_million_input": 10.0, "usd_per_million_output": 100.0}
CALL_USD = 100 * 10e-6 + 10 * 100e-6


class Pick(Answer):
    example = '{"pick": "...", "confidence": 0.1}'

    pick: str
    confidence: float = Field(ge=0, le=1)


def known(answer):
    if answer.pick != "a":
        raise ValueError(f"{answer.pick} is not on the list")


def new_journal(**limits):
    return StoredJournal(Database.write(None, "search"), **limits)


def client_of(server, journal=None, **settings):
    return ChatClient(server.model(**settings), journal or new_journal())


def ask(client, data="data", **options):
    view = data if callable(data) else lambda room: data
    return client.structured("Pick one.", view, Pick, check=known, **options).model_dump()
