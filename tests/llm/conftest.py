import pytest


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("curricle.llm.connection._FIRST_WAIT", 0)
