"""What an endpoint's error inside ARE counts as. ARE itself is in tests/integrations."""

import pytest

from curricle.core.outages import classify_text
from curricle.core.records import Item
from curricle.gaia2._harness import build_harness
from curricle.gaia2._rollout import Gaia2Options, RunScenario


@pytest.mark.parametrize(
    ("status", "said", "score", "refused"),
    [
        (400, "Input tokens exceed the configured limit.", 0, False),
        (400, "It breaks our content policy.", 0, False),
        (400, "Unknown parameter.", None, False),
        (502, "Bad gateway.", None, False),
        (400, "Your credit balance is too low.", None, True),
    ],
)
def test_only_what_the_conversation_caused_is_a_failure(tmp_path, monkeypatch, status, said, score, refused):
    usage = {"agent": {"input_tokens": 0, "output_tokens": 0}}
    answer = {"score": None, "status": status, "feedback": said, "history": [], "usage": usage}
    monkeypatch.setattr("curricle.gaia2._rollout.ask_are", lambda *arguments, **options: answer)
    rollout = RunScenario(Gaia2Options(model="m"), {"s": tmp_path}, None)(build_harness("", {}), Item("s", None))
    assert (rollout.score, classify_text(rollout.feedback).is_refusal) == (score, refused)
