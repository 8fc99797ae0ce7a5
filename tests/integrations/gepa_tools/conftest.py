import pytest
from scripted_server import ScriptedServer


@pytest.fixture
def server(monkeypatch):
    """Serves every model whose name begins with `openai/`."""
    with ScriptedServer() as running:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
            monkeypatch.setenv(name, running.url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        yield running
